# The reservation is full, so web-2 runs unreserved on node-b, and batch has to wait.
# Then delete web-1: the reservation moves to node-b and adopts web-2, and batch gets node-a.
apiVersion: v1
kind: Pod
metadata:
  name: web-2
  labels: {app: web}
spec:
  schedulerName: moorage
  containers:
    - {name: main, image: web, resources: {requests: {cpu: "4"}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: batch
  labels: {app: batch}
spec:
  schedulerName: moorage
  containers:
    - {name: main, image: batch, resources: {requests: {cpu: "4"}}}
