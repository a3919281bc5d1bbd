apiVersion: apps/v1
kind: Deployment
metadata: {name: inference}
spec:
  replicas: 6
  selector: {matchLabels: {app: inference}}
  template:
    metadata: {labels: {app: inference}}
    spec:
      nodeSelector: {team: inference}
      containers:
        - name: server
          image: example.com/inference
          resources:
            requests: {cpu: "8", memory: 64Gi}
            limits: {nvidia.com/gpu: 1}
---
# Two spare GPUs stay reserved, so that the next replicas wait for neither a node nor a reclaim.
apiVersion: moorage.dev/v1alpha1
kind: ReservationSet
metadata: {name: inference}
spec:
  replicas: 2
  for: {kind: Deployment, name: inference}
