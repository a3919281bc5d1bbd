# 100 more are needed at once. They do not all fit, so none is delivered.
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec: {replicas: 120}
