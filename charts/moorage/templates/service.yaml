apiVersion: v1
kind: Service
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  # Each replica has its own metrics, and those of one that is not ready matter most.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "moorage.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
