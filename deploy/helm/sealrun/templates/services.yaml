{{- define "sealrun.service" -}}
apiVersion: v1
kind: Service
{{- if eq .name "gateway" }}
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sealrun.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports: [{name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}]
{{- else if eq .name "http" }}
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.httpService.annotations }}
spec:
  type: {{ .Values.httpService.type }}
  ports: [{name: http, port: {{ .Values.httpService.port }}, targetPort: http}]
{{- else }}
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
spec:
  # Headless, so that callers see every replica. A cluster IP would pin a connection's calls to one.
  clusterIP: None
  ports: [{name: grpc, port: 7325, targetPort: grpc}]
{{- end }}
  selector: {{- include "sealrun.selector" . | nindent 4 }}
{{- end }}
{{- include "sealrun.each" (list . "sealrun.service") }}
