"""Koordinator's Reservation."""
