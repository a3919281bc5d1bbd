# South fails. The survivors take 20 of its 30 replicas, and 10 stay pending.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: south}
spec:
  syncMode: Pull
  taints:
    - {key: cluster.karmada.io/unreachable, effect: NoExecute}
