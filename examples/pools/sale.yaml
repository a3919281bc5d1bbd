# Room is held for a sale, so that its pods start without waiting for a node.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: sale}
spec:
  allocateOnce: false
  ttl: 0s
  owners: [{labelSelector: {matchLabels: {app: checkout}}}]
  template:
    spec:
      containers:
        - {name: checkout, image: checkout:1, resources: {requests: {cpu: "6", memory: 12Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
        - {name: checkout, image: checkout:1, resources: {requests: {cpu: "1", memory: 2Gi}}}
