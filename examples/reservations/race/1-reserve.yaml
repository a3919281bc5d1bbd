# A single-use reservation for half of the node.
apiVersion: v1
kind: Node
metadata: {name: node-a}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: ticket}
spec:
  allocateOnce: true
  owners:
    - labelSelector:
        matchLabels: {app: api}
  template:
    spec:
      schedulerName: moorage
      containers:
        - {name: main, resources: {requests: {cpu: "2"}}}
