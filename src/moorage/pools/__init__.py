"""Node pools: what to buy, on whose quota, and what to give up."""
