"""Launch, borrow and reclaim for a gang as a whole, and keep disruption from breaking one."""
