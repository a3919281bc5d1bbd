# The rehearsal ends and other work arrives. The nodes stand empty, but they are spoken for.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rehearsal}
spec:
  replicas: 0
  selector:
    matchLabels: {app: rehearsal}
  template:
    metadata:
      labels: {app: rehearsal, event: launch}
    spec:
      schedulerName: moorage
      containers:
        - {name: main, image: rehearsal, resources: {requests: {cpu: "25"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  replicas: 4
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      schedulerName: moorage
      containers:
        - {name: main, image: batch, resources: {requests: {cpu: "10"}}}
