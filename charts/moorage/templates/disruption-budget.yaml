apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
