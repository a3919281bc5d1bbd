# Nothing is free, yet all four become Available: each adopts the rehearsal's pods on one node.
apiVersion: v1
kind: List
items:
  - &reservation
    apiVersion: scheduling.koordinator.sh/v1alpha1
    kind: Reservation
    metadata:
      name: launch-1
      annotations: &adopts {moorage.dev/bind-scheduled-pods: "true"}
    spec:
      ttl: 72h
      allocateOnce: false
      allocatePolicy: Restricted
      owners:
        - labelSelector:
            matchLabels: {event: launch}
      template:
        spec:
          schedulerName: moorage
          containers:
            - {name: main, resources: {requests: {cpu: "50"}}}
  - {<<: *reservation, metadata: {name: launch-2, annotations: *adopts}}
  - {<<: *reservation, metadata: {name: launch-3, annotations: *adopts}}
  - {<<: *reservation, metadata: {name: launch-4, annotations: *adopts}}
