"""A NodeClaim, from the decision to create it until its node is ready."""
