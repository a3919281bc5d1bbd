apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names:
    kind: Reservation
    listKind: ReservationList
    plural: reservations
    singular: reservation
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: ".status.phase"
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    - name: Node
      type: string
      jsonPath: ".status.nodeName"
    - name: TTL
      type: string
      jsonPath: ".spec.ttl"
    - name: Expires
      type: string
      jsonPath: ".spec.expires"
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - owners
            - template
            properties:
              template:
                x-kubernetes-preserve-unknown-fields: true
              owners:
                type: array
                items:
                  type: object
                  properties:
                    object:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        namespace:
                          type: string
                        name:
                          type: string
                        uid:
                          type: string
                        resourceVersion:
                          type: string
                        fieldPath:
                          type: string
                      x-kubernetes-map-type: atomic
                    controller:
                      type: object
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        uid:
                          type: string
                        namespace:
                          type: string
                        controller:
                          type: boolean
                        blockOwnerDeletion:
                          type: boolean
                      x-kubernetes-map-type: atomic
                    labelSelector:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
                                type: array
                                items:
                                  type: string
                      x-kubernetes-map-type: atomic
                  minProperties: 1
                minItems: 1
              ttl:
                type: string
                default: 24h
              expires:
                type: string
                format: date-time
              allocateOnce:
                type: boolean
                default: true
              allocatePolicy:
                type: string
                enum:
                - Aligned
                - Restricted
              preAllocation:
                type: boolean
              preAllocationPolicy:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - Cluster
                    - Default
                    default: Default
                  enableMultiple:
                    type: boolean
                    default: false
              unschedulable:
                type: boolean
              taints:
                type: array
                items:
                  type: object
                  required:
                  - effect
                  - key
                  properties:
                    key:
                      type: string
                    effect:
                      type: string
                    value:
                      type: string
                    timeAdded:
                      type: string
                      format: date-time
          status:
            type: object
            properties:
              phase:
                type: string
                default: Pending
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastProbeTime:
                      type: string
                      format: date-time
                    lastTransitionTime:
                      type: string
                      format: date-time
              nodeName:
                type: string
              allocatable:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: "^[+-]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+)(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+))?$"
                  x-kubernetes-int-or-string: true
              allocated:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: "^[+-]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+)(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+))?$"
                  x-kubernetes-int-or-string: true
              currentOwners:
                type: array
                items:
                  type: object
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    uid:
                      type: string
                    resourceVersion:
                      type: string
                    fieldPath:
                      type: string
                  x-kubernetes-map-type: atomic
