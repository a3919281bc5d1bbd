{{- /* The parentheses allow for `--reuse-values` from a chart that lacked these values. */ -}}
{{- $job := printf "%s/%s" .Release.Namespace (include "moorage.name" .) }}
{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "moorage.metadataWith" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
{{- end }}
{{- /* In a dry run every replica leads and no pod is placed, so the alerts would be false. */}}
{{- if and (.Values.alerts).enabled (not .Values.dryRun) }}
{{- $scraped := .Values.alerts.job | default $job }}
{{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $group := first $file.groups }}
{{- $rules := list }}
{{- $unknown := .Values.alerts.disabled | default list }}
{{- range $group.rules }}
{{- if has .alert $unknown }}
{{- $unknown = without $unknown .alert }}
{{- else }}
{{- $rules = append $rules (set . "expr" (replace `job="moorage"` (printf "job=%q" $scraped) .expr)) }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "alerts.disabled names no alert of this chart: %s" (join ", " .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "moorage.metadataWith" (list . .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadataWith" (list . (.Values.dashboard.labels | default (dict "grafana_dashboard" "1"))) | nindent 2 }}
data:
  moorage.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
