# web-1 fills node-a. The reservation adopts it there, and so takes no further room.
apiVersion: v1
kind: Node
metadata: {name: node-a}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: node-b}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  labels: {app: web}
spec:
  schedulerName: moorage
  nodeName: node-a
  containers:
    - {name: main, image: web, resources: {requests: {cpu: "4"}}}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata:
  name: web
  annotations: {moorage.dev/bind-scheduled-pods: "true"}
spec:
  ttl: 0s
  allocateOnce: false
  allocatePolicy: Restricted
  owners:
    - labelSelector:
        matchLabels: {app: web}
  template:
    spec:
      schedulerName: moorage
      containers:
        - {name: main, resources: {requests: {cpu: "4"}}}
