"""Koordinator's reservations: their lifecycle, their owners, and the adoption of running pods."""
