"""Moorage's own kinds, and the CRDs that it ships."""
