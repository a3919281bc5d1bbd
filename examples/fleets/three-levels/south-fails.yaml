# 6 replicas land in the reservation of east, and 12 on new nodes, of which 8 on borrowed quota.
# The other 6 stay pending.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: south}
spec:
  syncMode: Pull
  taints:
    - {key: cluster.karmada.io/unreachable, effect: NoExecute}
