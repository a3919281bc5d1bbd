"""Where a pod fits, which node is best, and whom to preempt: kube-scheduler's default profile."""
