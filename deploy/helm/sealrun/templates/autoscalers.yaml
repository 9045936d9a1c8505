{{- define "sealrun.autoscaler" -}}
{{- if gt (int .own.maxReplicas) (int .own.replicas) -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "sealrun.name" . }}}
  minReplicas: {{ .own.replicas }}
  maxReplicas: {{ .own.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .own.targetCPUPercent }}}
  behavior:
    # Slowly, since a runner takes its sessions and its unpacked images with it.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
{{- end }}
{{- include "sealrun.each" (list . "sealrun.autoscaler") }}
