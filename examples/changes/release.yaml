# A change to examples/pools/cluster: one family fewer, and a hungrier encoder.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: on-demand}
spec:
  limits: {cpu: "48"}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: encoder}
spec:
  template:
    spec:
      containers:
        - {name: encoder, image: encoder:2, resources: {requests: {cpu: 2500m}}}
