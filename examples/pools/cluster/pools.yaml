# The database team has reserved instances for 32 vCPUs of m5.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: reserved}
spec:
  limits: {cpu: "32"}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      taints: [{key: team, value: data, effect: NoSchedule}]
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}
---
# Everyone else pays by the hour.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: on-demand}
spec:
  limits: {cpu: "48"}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [c5, m5]}
