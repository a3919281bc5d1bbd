"""Koordinator's reservations: their life, who may use them, and the adoption of running pods."""
