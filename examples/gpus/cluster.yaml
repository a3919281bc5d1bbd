# One type of node, with 8 GPUs at a round price.
apiVersion: moorage.dev/v1alpha1
kind: InstanceCatalog
metadata: {name: gpus}
spec:
  instanceTypes:
    - name: gpu.8x
      capacity: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
      offerings:
        - {zone: us-east-1a, capacityType: on-demand, price: 20}
---
# The inference team has paid in advance for 32 GPUs.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: inference}
spec:
  limits: {nvidia.com/gpu: "32"}
  template:
    metadata: {labels: {team: inference}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []
---
# The research team owns none.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: research}
spec:
  limits: {nvidia.com/gpu: "0"}
  template:
    metadata: {labels: {team: research}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []
---
# It borrows those that are idle, and gives them back when inference needs them.
apiVersion: moorage.dev/v1alpha1
kind: Cohort
metadata: {name: gpus}
spec:
  order: PrepaidFirst
  reclaim: Any
  members:
    - {nodePool: inference, prepaid: true}
    - {nodePool: research}
