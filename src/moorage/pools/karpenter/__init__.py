"""What is needed only beside a real Karpenter."""
