"""Each module is a plugin of kube-scheduler, and yields its `checks` and `scores` for a pod."""
