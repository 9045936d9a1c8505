{{- define "sealrun.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sealrun.selector" . | nindent 6 }}
{{- end }}
{{- include "sealrun.each" (list . "sealrun.disruptionBudget") }}
