{{- $fleet := .Values.fleet }}
{{- if and $fleet.enabled .Values.provisioner }}
{{- fail "provisioner does not go with fleet.enabled; install a release with it in each member" }}
{{- end }}
{{- if and $fleet.enabled .Values.beside }}
{{- fail "beside does not go with fleet.enabled; install a release with it in each member" }}
{{- end }}
{{- if has .Values.beside .Values.schedulerNames }}
{{- fail "beside is also one of schedulerNames; name the cluster's other scheduler" }}
{{- end }}
{{- /* Secrets that hold a kubeconfig, by the name of their volume. */}}
{{- $secrets := dict }}
{{- with $fleet.kubeconfigSecret }}
{{- $_ := set $secrets "hub" . }}
{{- end }}
{{- range $name, $secret := $fleet.members }}
{{- $_ := set $secrets (printf "member-%s" $name) $secret }}
{{- end }}
{{- if and $secrets (not $fleet.enabled) }}
{{- fail "fleet.kubeconfigSecret and fleet.members need fleet.enabled" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "moorage.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "moorage.name" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: {{ include "moorage.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- include "moorage.decisionFlags" . | trim | nindent 12 }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            - --lease-namespace={{ .Release.Namespace }}
            - --listen=:{{ .Values.port }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          # This is not /readyz, since no restart cures an API outage or shortens a long first list.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- with $secrets }}
          volumeMounts:
            {{- range $volume, $_ := . }}
            - {name: {{ $volume }}, mountPath: /etc/moorage/{{ $volume }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $volume, $secret := . }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
          {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "moorage.selector" . | nindent 20 }}
        {{- end }}
