"""Karpenter's NodePool and NodeClaim."""
