# 20 replicas run in two clusters, which have room for 95 more.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: east}
spec: {syncMode: Pull}
status:
  conditions: [{type: Ready, status: "True"}]
  apiEnablements: [{groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}]
  resourceSummary:
    allocatable: {cpu: "70", pods: "330"}
    allocated: {cpu: "10", pods: "10"}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: west}
spec: {syncMode: Pull}
status:
  conditions: [{type: Ready, status: "True"}]
  apiEnablements: [{groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}]
  resourceSummary:
    allocatable: {cpu: "45", pods: "330"}
    allocated: {cpu: "10", pods: "10"}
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
metadata: {name: checkout}
spec:
  schedulerName: moorage
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: checkout}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference: {dynamicWeight: AvailableReplicas}
---
# What runs where today.
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: checkout-deployment}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: checkout}
  replicas: 20
  clusters:
    - {name: east, replicas: 10}
    - {name: west, replicas: 10}
