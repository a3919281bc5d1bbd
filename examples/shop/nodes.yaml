# Three general nodes, one in each zone, and a GPU node that only tolerating pods may use.
apiVersion: v1
kind: Node
metadata:
  name: general-a
  labels: {kubernetes.io/hostname: general-a, topology.kubernetes.io/zone: a, kubernetes.io/os: linux}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: general-b
  labels: {kubernetes.io/hostname: general-b, topology.kubernetes.io/zone: b, kubernetes.io/os: linux}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: general-c
  labels: {kubernetes.io/hostname: general-c, topology.kubernetes.io/zone: c, kubernetes.io/os: linux}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels: {kubernetes.io/hostname: gpu-a, topology.kubernetes.io/zone: a, kubernetes.io/os: linux}
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2", pods: "110"}
