# One node, all of it reserved for checkout, and a small pool that may borrow from an idle one.
apiVersion: v1
kind: Node
metadata:
  name: standby
  labels: {kubernetes.io/hostname: standby}
status:
  allocatable: {cpu: "6", memory: 24Gi, pods: "110"}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: checkout}
spec:
  ttl: 0s
  allocateOnce: false
  owners:
    - labelSelector:
        matchLabels: {app: checkout}
  template:
    spec:
      containers:
        - {name: main, resources: {requests: {cpu: "6"}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  limits: {cpu: "4"}
  template:
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  limits: {cpu: "8"}
  template:
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      taints:
        - {key: batch, effect: NoSchedule}
---
apiVersion: moorage.dev/v1alpha1
kind: Cohort
metadata: {name: east}
spec:
  members:
    - nodePool: general
    - nodePool: batch
---
apiVersion: moorage.dev/v1alpha1
kind: InstanceCatalog
metadata: {name: east}
spec:
  instanceTypes:
    - name: standard-4
      capacity: {cpu: "4", memory: 16Gi, pods: "110"}
      offerings:
        - {zone: east-a, capacityType: on-demand, price: 0.2}
