"""One module a rule. Each turns a `Newcomer` into checks, scores or both."""
