# Apply this in each member cluster that `moorage run --fleet --member` is to read.
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorage-fleet, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorage-fleet-member}
rules:
  - apiGroups: [""]
    resources:
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - services
    verbs: &read [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: *read}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
    verbs: *read
  - apiGroups: [resource.k8s.io]
    resources:
      - deviceclasses
      - devicetaintrules
      - resourceclaims
      - resourceclaimtemplates
      - resourceslices
    verbs: *read
  - {apiGroups: [scheduling.koordinator.sh], resources: [reservations], verbs: *read}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims, nodeoverlays, nodepools], verbs: *read}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: *read}
  - {apiGroups: [eks.amazonaws.com], resources: [nodeclasses], verbs: *read}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read}
  - {apiGroups: [moorage.dev], resources: [cohorts, instancecatalogs], verbs: *read}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorage-fleet-member}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-fleet-member}
subjects:
  - {kind: ServiceAccount, name: moorage-fleet, namespace: kube-system}
