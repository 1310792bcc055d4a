{{- /*
The control plane knows a gateway by its name, and takes one that ends without a goodbye for silent until that
name reports again. So the pods are a StatefulSet's, whose names last.
*/ -}}
{{- $part := .Values.gateway }}
{{- if $part.enabled }}
{{- $secrets := .Values.secrets }}
{{- $gateway := dict "root" . "name" "gateway" "part" $part
  "watchesPods" $part.watchPods
  "drainSeconds" $part.drainSeconds
  "host" $part.ingress.host
  "metricsSecret" $secrets.gatewayKey
}}
{{- include "twinpath.asAgent" $gateway }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "twinpath.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ int $part.replicas }}
  serviceName: {{ include "twinpath.name" $gateway }}
  {{- /* No pod is ready until there are engines, so none waits for another. An update still takes one at a time. */}}
  podManagementPolicy: Parallel
  minReadySeconds: {{ int .Values.shutdownDelaySeconds }}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $gateway | nindent 6 }}
  template:
    metadata:
      {{- include "twinpath.podMetadata" $gateway | nindent 6 }}
    spec:
      {{- include "twinpath.podSettings" $gateway | nindent 6 }}
      {{- include "twinpath.gracePeriod" $gateway | nindent 6 }}
      {{- include "twinpath.spreadOverNodes" $gateway | nindent 6 }}
      {{- include "twinpath.volumes" $gateway | nindent 6 }}
      containers:
        - name: gateway
          command: [twinpath-agent]
          args:
            - gateway
            - --name
            - $(POD_NAME)
            - --host
            - {{ quote .Values.listenAddress }}
            - --port
            - "8080"
            - --drain-s
            - {{ int $part.drainSeconds | quote }}
            {{- if $part.watchPods }}
            {{- include "twinpath.discoveryArgs" . | indent 12 }}
            {{- end }}
            {{- include "twinpath.extraArgs" $gateway | indent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- include "twinpath.agentEnv" $gateway | indent 12 }}
            {{- include "twinpath.secretEnv" (dict
              "TWINPATH_API_KEY" $secrets.gatewayKey
              "TWINPATH_CLASS_KEYS" $secrets.classKeys
              "TWINPATH_ENGINE_KEY" $secrets.engineKey
            ) | indent 12 }}
            {{- include "twinpath.extraEnv" $gateway | indent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          {{- /* /health is 503 until there are engines and a plan, which a restart would not bring. */}}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "twinpath.delayShutdown" .Values.shutdownDelaySeconds | nindent 10 }}
          {{- include "twinpath.containerSettings" $gateway | nindent 10 }}
---
{{ include "twinpath.service" $gateway }}
{{- include "twinpath.ingress" $gateway }}
{{- include "twinpath.serviceMonitor" $gateway }}
{{- include "twinpath.disruptionBudget" $gateway }}
{{- if $part.watchPods }}
{{- include "twinpath.podWatcher" $gateway }}
{{- end }}
{{- end }}
