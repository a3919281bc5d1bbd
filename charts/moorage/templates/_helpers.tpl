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
{{ include "moorage.metadataWith" (list . dict) }}
{{- end }}

{{/* This takes a list of the chart's context and more labels. */}}
{{- define "moorage.metadataWith" -}}
{{- $chart := first . -}}
name: {{ include "moorage.name" $chart }}
namespace: {{ $chart.Release.Namespace | quote }}
labels:
  {{- merge (include "moorage.labels" $chart | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "moorage.subjects" -}}
- kind: ServiceAccount
  name: {{ include "moorage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "moorage.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The flags that say what to decide, as a YAML list. */}}
{{- define "moorage.decisionFlags" -}}
{{- range .Values.schedulerNames }}
- {{ printf "--scheduler-name=%s" . | quote }}
{{- end }}
{{- with .Values.beside }}
- {{ printf "--beside=%s" . | quote }}
- {{ printf "--placeholder-image=%s" (include "moorage.image" $) | quote }}
{{- end }}
- --strategy={{ .Values.strategy }}
{{- with .Values.gangBindingTimeout }}
- --gang-binding-timeout={{ . }}
{{- end }}
{{- with .Values.provisioner }}
- --provisioner={{ . }}
{{- end }}
{{- if .Values.fleet.enabled }}
- --fleet
{{- if hasKey .Values.fleet "evictionRate" }}
- --eviction-rate={{ .Values.fleet.evictionRate }}
{{- end }}
{{- end }}
{{- if .Values.fleet.kubeconfigSecret }}
- --kubeconfig=/etc/moorage/hub/kubeconfig
{{- end }}
{{- range $name, $_ := .Values.fleet.members }}
- --member={{ $name }}=/etc/moorage/member-{{ $name }}/kubeconfig
{{- end }}
{{- end }}
