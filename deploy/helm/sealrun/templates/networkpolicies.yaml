{{- define "sealrun.networkPolicy" -}}
{{- $policy := .Values.networkPolicy }}
{{- $all := list "compiler" "secrets" "builder" "runner" }}
{{- $calls := dict "gateway" $all "http" $all "runner" $all "compiler" (list "secrets") "builder" (list "secrets") "secrets" list -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sealrun.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sealrun.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $caller, $called := $calls }}
    {{- if has $.name $called }}
    - ports: [{port: 7325}]
      from:
        - podSelector:
            matchLabels: {{- include "sealrun.selector" (dict "Release" $.Release "name" $caller) | nindent 14 }}
    {{- end }}
    {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- if and (has .name (list "gateway" "http")) $policy.clients }}
    - {ports: [{port: {{ ternary 7380 7326 (eq .name "http") }}}], from: {{ toJson $policy.clients }}}
    {{- end }}
    {{- if and (ne .name "gateway") .Values.metrics.port $policy.metricsClients }}
    - {ports: [{port: {{ .Values.metrics.port }}}], from: {{ toJson $policy.metricsClients }}}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range get $calls .name }}
    - ports: [{port: 7325}]
      to:
        - podSelector:
            matchLabels: {{- include "sealrun.selector" (dict "Release" $.Release "name" .) | nindent 14 }}
    {{- end }}
    {{- $rules := .own.egress | default list }}
    {{- if ne .name "gateway" }}{{ $rules = concat $rules $policy.telemetry }}{{ end }}
    {{- if has .name (list "secrets" "builder" "runner") }}{{ $rules = concat $rules $policy.database }}{{ end }}
    {{- if has .name (list "builder" "runner") }}
    {{- $rules = concat $rules $policy.blobs }}
    # Public addresses, for steps and installers.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
    {{- end }}
    {{- range $rules }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- include "sealrun.each" (list . "sealrun.networkPolicy") }}
{{- end }}
