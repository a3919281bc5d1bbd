"""The changes that would place something pending: they are proposed, then tried."""
