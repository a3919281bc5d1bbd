apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
{{- /* Where the hub is another API server, nothing is needed of this one. */}}
{{- if not .Values.fleet.kubeconfigSecret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "moorage.clusterName" . | quote }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
rules:
  {{- if .Values.fleet.enabled }}
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [list, watch]
  - apiGroups: [policy.karmada.io]
    resources: [clusterpropagationpolicies, federatedresourcequotas, propagationpolicies]
    verbs: [list, watch]
  - apiGroups: [work.karmada.io]
    resources: [clusterresourcebindings, resourcebindings]
    verbs: [get, list, watch]
  # Pod templates, which name gangs, and by which a member's room is measured.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # What those gangs ask for.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  {{- if not .Values.dryRun }}
  - apiGroups: [work.karmada.io]
    resources:
      - clusterresourcebindings
      - clusterresourcebindings/status
      - resourcebindings
      - resourcebindings/status
    verbs: [patch]
  # About workloads that wait, and objects that cannot be read.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- else }}
  - apiGroups: [""]
    resources:
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - services
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources:
      - deviceclasses
      - devicetaintrules
      - resourceclaims
      - resourceclaimtemplates
      - resourceslices
    verbs: [get, list, watch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [get, list, watch]
  # Gangs.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  # Reservation sets, and the workloads whose pod templates they copy.
  - apiGroups: [moorage.dev]
    resources: [reservationsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  # What admission adds to those pods, and to the daemon pods of a new node.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  {{- if .Values.provisioner }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims, nodepools]
    verbs: [get, list, watch]
  - apiGroups: [moorage.dev]
    resources: [cohorts, instancecatalogs]
    verbs: [get, list, watch]
  # What decides the size of a new node.
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [eks.amazonaws.com]
    resources: [nodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not .Values.dryRun }}
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # Why a pod waits, and the node that preemption is clearing for it.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Whether a gang has been placed, or preempted.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  # Adoption annotates a pod, and preemption deletes one.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  # Volumes that wait for their first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # Device claims. Those for a pod's extended resources are the scheduler's to create and delete.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete, patch, update]
  # From Kubernetes 1.36, writing an allocation takes both.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations/status]
    verbs: [patch]
  # The members of sets, and reservations that ended long ago.
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [create, delete]
  - apiGroups: [moorage.dev]
    resources: [reservationsets/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- if .Values.provisioner }}
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [create, patch, delete]
  # A claim's owner reference blocks its pool's deletion, for which some clusters ask this.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers]
    verbs: [update]
  - apiGroups: [moorage.dev]
    resources: [cohorts/status]
    verbs: [patch]
  # Prices, lenders, and the taint of a drain.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Limits move with loans.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [patch]
  {{- if eq .Values.provisioner "full" }}
  # Without Karpenter, nothing else reports a pool's usage.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "moorage.clusterName" . | quote }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "moorage.clusterName" . | quote }}
subjects:
  {{- include "moorage.subjects" . | nindent 2 }}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
  {{- if .Values.beside }}
  # Placeholders.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "moorage.name" . }}
subjects:
  {{- include "moorage.subjects" . | nindent 2 }}
{{- end }}
{{- end }}
