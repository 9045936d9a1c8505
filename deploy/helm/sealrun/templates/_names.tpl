{{/* Every template below takes a component: the chart's context, with `name` and its own values in `own`. */}}

{{- define "sealrun.name" -}}
{{ .Release.Name }}-{{ .name }}
{{- end }}

{{- define "sealrun.selector" -}}
app.kubernetes.io/name: sealrun
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "sealrun.labels" -}}
{{ include "sealrun.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "sealrun.metadata" -}}
name: {{ include "sealrun.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "sealrun.labels" . | nindent 2 }}
{{- end }}

{{- define "sealrun.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Takes the chart's context and a template's name, and renders that for each component. */}}
{{- define "sealrun.each" -}}
{{- $root := index . 0 }}
{{- range $name := list "gateway" "http" "compiler" "secrets" "builder" "runner" }}
{{- /* `helm upgrade --reuse-values` brings no values for a component that the release didn't have. */}}
{{- if get $root.Values $name }}
---
{{ include (index $ 1) (dict "Values" $root.Values "Release" $root.Release "Chart" $root.Chart "name" $name "own" (get $root.Values $name)) }}
{{- end }}
{{- end }}
{{- end }}
