{{- define "moorage.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{/* Cluster-wide objects also name the namespace, so that two releases do not collide. */}}
{{- define "moorage.clusterName" -}}
{{ include "moorage.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "moorage.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "moorage.labels" -}}
{{ include "moorage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "moorage.metadata" -}}
name: {{ include "moorage.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "moorage.labels" . | nindent 2 }}
{{- end }}

{{- define "moorage.subjects" -}}
- kind: ServiceAccount
  name: {{ include "moorage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
