# All 200 replicas start at once, 50 in each reservation.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 200
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop, event: launch}
    spec:
      schedulerName: moorage
      containers:
        - {name: main, image: shop, resources: {requests: {cpu: "1"}}}
