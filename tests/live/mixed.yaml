# Pods that are named, so that a plan and a live cluster can be compared one by one.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: a1, labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a}}, status: {capacity: {cpu: 8, memory: 32Gi, pods: 110}}}
  - {apiVersion: v1, kind: Node, metadata: {name: a2, labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a}}, status: {capacity: {cpu: 5, memory: 20Gi, pods: 110}}}
  - {apiVersion: v1, kind: Node, metadata: {name: b1, labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b}}, status: {capacity: {cpu: 11, memory: 44Gi, pods: 110}}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu, labels: {kubernetes.io/hostname: gpu, topology.kubernetes.io/zone: b}}
    spec: {taints: [{key: gpu, effect: NoSchedule}]}
    status: {capacity: {cpu: 4, memory: 16Gi, pods: 110, example.com/gpu: 1}}

  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: network}, provisioner: disks.example.com, volumeBindingMode: WaitForFirstConsumer}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk}
    spec:
      storageClassName: local
      capacity: {storage: 10Gi}
      accessModes: [ReadWriteOnce]
      local: {path: /mnt/disk}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a2]}]}]}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: local}, spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: network}, spec: {storageClassName: network, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}}

  - apiVersion: scheduling.koordinator.sh/v1alpha1
    kind: Reservation
    metadata: {name: web}
    spec:
      allocateOnce: false
      allocatePolicy: Restricted
      owners: [{labelSelector: {matchLabels: {app: web}}}]
      template: {spec: {containers: [{resources: {requests: {cpu: 2}}}]}}

  # The trainer can only run by preempting this.
  - apiVersion: v1
    kind: Pod
    metadata: {name: p0-notebook}
    spec:
      nodeName: gpu
      tolerations: [{key: gpu, operator: Exists}]
      containers: &gpu [{name: main, image: app, resources: {limits: {example.com/gpu: 1}}}]
  - {apiVersion: v1, kind: Pod, metadata: {name: p1-trainer}, spec: {priorityClassName: urgent, tolerations: [{key: gpu, operator: Exists}], containers: *gpu}}

  - apiVersion: v1
    kind: Pod
    metadata: {name: p2-web, labels: {app: web}}
    spec: &web
      containers: &small [{name: main, image: app, resources: {requests: {cpu: 1, memory: 1Gi}}}]
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: p3-web, labels: {app: web}}, spec: *web}
  - {apiVersion: v1, kind: Pod, metadata: {name: p4-web, labels: {app: web}}, spec: *web}

  # One more than there are nodes to keep apart on.
  - apiVersion: v1
    kind: Pod
    metadata: {name: p5-cache, labels: {app: cache}}
    spec: &cache
      containers: *small
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: p6-cache, labels: {app: cache}}, spec: *cache}
  - {apiVersion: v1, kind: Pod, metadata: {name: p7-cache, labels: {app: cache}}, spec: *cache}
  - {apiVersion: v1, kind: Pod, metadata: {name: p8-cache, labels: {app: cache}}, spec: *cache}

  - {apiVersion: v1, kind: Pod, metadata: {name: q1-local-db}, spec: {containers: *small, volumes: [{name: data, persistentVolumeClaim: {claimName: local}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: q2-network-db}, spec: {containers: *small, nodeSelector: {topology.kubernetes.io/zone: b}, volumes: [{name: data, persistentVolumeClaim: {claimName: network}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: q3-huge}, spec: {containers: [{name: main, image: app, resources: {requests: {cpu: 64}}}]}}
