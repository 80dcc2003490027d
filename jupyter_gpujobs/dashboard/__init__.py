"""The dashboard. `feed` turns the read model into named parts of JSON, and `page/` draws them."""
