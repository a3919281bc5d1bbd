# Asks for three GPUs where the shop leaves one, so two pods stay pending:
#   moorage plan examples/shop examples/changes/training.yaml
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: train
          image: example.com/training:1
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: "1"}
