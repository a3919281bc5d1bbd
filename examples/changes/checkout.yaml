# Outranks the shop, and needs more than a node has left. Add it to a cluster where the shop
# already runs to see who gives way:
#   moorage plan examples/shop -o json | moorage plan - examples/changes/checkout.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: revenue}
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 1
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      priorityClassName: revenue
      containers:
        - name: checkout
          image: example.com/checkout:1
          resources:
            requests: {cpu: "3", memory: 4Gi}
