"""What happens to a settled plan when places fail or are drained."""
