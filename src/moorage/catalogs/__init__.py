"""Builds instance catalogs from a cloud's API, and holds the example that ships with Moorage."""
