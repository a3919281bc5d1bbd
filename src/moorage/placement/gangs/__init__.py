"""Find places for a gang as a whole, in trials of the ledger."""
