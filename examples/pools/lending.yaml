# Idle reserved instances are used before anyone pays for a node, and are taken back when needed.
apiVersion: moorage.dev/v1alpha1
kind: Cohort
metadata: {name: production}
spec:
  order: PrepaidFirst
  reclaim: Any
  members:
    - {nodePool: reserved, prepaid: true}
    - {nodePool: on-demand}
