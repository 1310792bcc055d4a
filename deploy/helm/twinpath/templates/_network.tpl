{{/* These helpers write the objects by which the control plane and the gateway are reached and scraped. */}}

{{- define "twinpath.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "twinpath.metadata" . | nindent 2 }}
  {{- with .part.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .part.service.type }}
  selector:
    {{- include "twinpath.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .part.service.port }}, targetPort: http}
{{- end }}

{{/* The component has `host`. */}}
{{- define "twinpath.ingress" -}}
{{- $ingress := .part.ingress -}}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "twinpath.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if $ingress.tlsSecretName }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote $ingress.tlsSecretName }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "twinpath.name" . }}, port: {name: http}}
{{- end }}
{{- end }}

{{/* The component has `metricsSecret`, the entry of `secrets` whose value its /metrics asks for. */}}
{{- define "twinpath.serviceMonitor" -}}
{{- $monitor := .root.Values.serviceMonitor -}}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "twinpath.name" . }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "twinpath.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      honorLabels: true  # A target label named `cluster` would otherwise rename the series' own.
      interval: {{ $monitor.interval }}
      authorization:
        type: Bearer
        credentials: {name: {{ quote .metricsSecret.name }}, key: {{ quote .metricsSecret.key }}}
{{- end }}
{{- end }}
