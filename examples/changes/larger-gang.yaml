# Lay this over examples/gpus: the training job grows to four workers.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: training}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec: {parallelism: 4}
