"""The scheduling of pods: the queue, binding, preemption and why a pod waits."""
