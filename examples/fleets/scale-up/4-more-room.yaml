# A cluster joins, with room for the other 5.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: burst}
spec: {syncMode: Pull}
status:
  conditions: [{type: Ready, status: "True"}]
  apiEnablements: [{groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}]
  resourceSummary:
    allocatable: {cpu: "5", pods: "330"}
