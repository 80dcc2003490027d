"""A sweep's live dashboard, on stock ipywidgets. `board` puts the panels together."""
