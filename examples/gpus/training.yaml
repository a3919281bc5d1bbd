# Three workers of 8 GPUs each, which start together or not at all.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: training}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  parallelism: 3
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: training}}
    spec:
      restartPolicy: Never
      nodeSelector: {team: research}
      containers:
        - name: worker
          image: example.com/training
          resources:
            requests: {cpu: "64", memory: 512Gi}
            limits: {nvidia.com/gpu: 8}
