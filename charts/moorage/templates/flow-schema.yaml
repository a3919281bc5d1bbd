{{- if and .Values.flowSchema (not .Values.dryRun) (not .Values.fleet.kubeconfigSecret) }}
# Without this, the Lease's renewals queue behind Moorage's own writes and every other service
# account's requests, and a busy API server costs the leader its Lease.
apiVersion: flowcontrol.apiserver.k8s.io/{{ semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta3" }}
kind: FlowSchema
metadata:
  name: {{ include "moorage.name" . }}.{{ .Release.Namespace }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "moorage.name" . }}, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [create, get, update]
          namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
