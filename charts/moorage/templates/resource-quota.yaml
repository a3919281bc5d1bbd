{{- $isCritical := has .Values.priorityClassName (list "system-cluster-critical" "system-node-critical") }}
{{- if and .Values.criticalQuota $isCritical }}
# GKE admits a pod of a critical class only where some quota covers that class. This one sets no
# limit, so it can refuse nothing, not even to other critical pods that share the namespace.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
