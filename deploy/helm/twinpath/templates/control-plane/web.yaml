{{- $part := .Values.controlPlane }}
{{- if $part.enabled }}
{{- $web := dict "root" . "name" "web" "part" $part "image" "controlPlane" "resources" $part.web.resources
  "drainSeconds" $part.web.drainSeconds
  "host" (include "twinpath.publicHost" .)
  "metricsSecret" .Values.secrets.metricsToken
}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "twinpath.metadata" $web | nindent 2 }}
spec:
  replicas: {{ int $part.web.replicas }}
  {{- include "twinpath.surgeStrategy" $web | nindent 2 }}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $web | nindent 6 }}
  template:
    metadata:
      {{- include "twinpath.podMetadata" $web | nindent 6 }}
    spec:
      {{- include "twinpath.podSettings" $web | nindent 6 }}
      {{- include "twinpath.gracePeriod" $web | nindent 6 }}
      {{- include "twinpath.spreadOverNodes" $web | nindent 6 }}
      {{- include "twinpath.volumes" $web | nindent 6 }}
      containers:
        - name: web
          command: [twinpath]
          args: [serve, web, --host, {{ quote .Values.listenAddress }}, --port, "8000", --drain-s, {{ int $part.web.drainSeconds | quote }}]
          env:
            {{- include "twinpath.controlPlaneEnv" $web | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "twinpath.delayShutdown" .Values.shutdownDelaySeconds | nindent 10 }}
          {{- include "twinpath.containerSettings" $web | nindent 10 }}
---
{{ include "twinpath.service" $web }}
{{- include "twinpath.ingress" $web }}
{{- include "twinpath.serviceMonitor" $web }}
{{- include "twinpath.disruptionBudget" $web }}
{{- end }}
