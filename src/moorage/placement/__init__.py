"""Filter nodes, score them and preempt, as kube-scheduler's default profile does."""
