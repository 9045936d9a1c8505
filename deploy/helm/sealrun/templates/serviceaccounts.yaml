{{- define "sealrun.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
  annotations: {{ .own.serviceAccountAnnotations | default dict | toJson }}
automountServiceAccountToken: false
{{- end }}
{{- include "sealrun.each" (list . "sealrun.serviceAccount") }}
