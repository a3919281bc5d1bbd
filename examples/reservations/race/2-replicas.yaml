# Both replicas are owners. One gets the reservation, and the other the node's free half.
# Neither fails and tries again.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      schedulerName: moorage
      containers:
        - {name: main, image: api, resources: {requests: {cpu: "2"}}}
