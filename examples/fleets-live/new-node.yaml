# To be applied in a member.
apiVersion: v1
kind: Node
metadata:
  name: spare
  labels: {kubernetes.io/hostname: spare}
status:
  capacity: {cpu: "16", memory: 256Gi, pods: "110"}
