{{- $part := .Values.controlPlane }}
{{- if $part.enabled }}
{{- $argsByName := dict
  "ticks" (list "serve" "worker" "--queues" "ticks")
  "worker" (list "serve" "worker" "--queues" "work")
  "clock" (list "serve" "clock")
}}
{{- range $name, $args := $argsByName }}
{{- $own := get $part $name }}
{{- $process := dict "root" $ "name" $name "part" $part "image" "controlPlane" "resources" $own.resources }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "twinpath.metadata" $process | nindent 2 }}
spec:
  replicas: {{ int $own.replicas }}
  {{- include "twinpath.surgeStrategy" $process | nindent 2 }}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $process | nindent 6 }}
  template:
    metadata:
      {{- include "twinpath.podMetadata" $process | nindent 6 }}
    spec:
      {{- include "twinpath.podSettings" $process | nindent 6 }}
      {{- include "twinpath.spreadOverNodes" $process | nindent 6 }}
      {{- include "twinpath.volumes" $process | nindent 6 }}
      containers:
        - name: {{ $name }}
          command: [twinpath]
          args: {{ toJson $args }}
          env:
            {{- include "twinpath.controlPlaneEnv" $process | nindent 12 }}
          {{- include "twinpath.heartbeatProbes" $process | nindent 10 }}
          {{- include "twinpath.containerSettings" $process | nindent 10 }}
{{- include "twinpath.disruptionBudget" $process }}
{{- end }}
{{- end }}
