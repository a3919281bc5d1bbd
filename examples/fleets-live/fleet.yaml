# Two members with room for 115 replicas, of which 20 are wanted.
apiVersion: v1
kind: Node
metadata:
  name: east-1
  labels: {kubernetes.io/hostname: east-1}
  annotations: {moorage.dev/cluster: east}
status:
  capacity: {cpu: "60", memory: 256Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: west-1
  labels: {kubernetes.io/hostname: west-1}
  annotations: {moorage.dev/cluster: west}
status:
  capacity: {cpu: "55", memory: 256Gi, pods: "110"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 20
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - {name: main, image: "checkout:1", resources: {requests: {cpu: "1"}}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: checkout
  annotations: {moorage.dev/incremental: "true"}
spec:
  schedulerName: moorage
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: checkout}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference: {dynamicWeight: AvailableReplicas}
