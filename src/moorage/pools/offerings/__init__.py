"""The nodes that pools could launch."""
