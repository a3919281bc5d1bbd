# Three replicas, each of which claims a GPU with more than 40Gi.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: inference}
spec:
  replicas: 3
  selector: {matchLabels: {app: inference}}
  template:
    metadata: {labels: {app: inference}}
    spec:
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: large-gpu}
      containers:
        - name: server
          image: example.com/inference
          resources:
            requests: {cpu: "4", memory: 16Gi}
            claims: [{name: gpu}]
