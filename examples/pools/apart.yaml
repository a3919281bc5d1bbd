# The reserved pool is paid for, and keeps its idle quota to itself, as under Karpenter.
apiVersion: moorage.dev/v1alpha1
kind: Cohort
metadata: {name: production}
spec:
  members:
    - {nodePool: reserved, prepaid: true, lendingLimit: {cpu: "0"}}
    - {nodePool: on-demand}
