"""A sweep's folder: its layout, its journal, and the records that all layers share."""
