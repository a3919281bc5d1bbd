"""Where catalogs come from: a cloud's API, or the example that ships with Moorage."""
