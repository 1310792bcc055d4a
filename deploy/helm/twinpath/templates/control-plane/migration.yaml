{{- /* This job runs before each install and upgrade. Every step can be repeated without harm. */ -}}
{{- $part := .Values.controlPlane }}
{{- if $part.enabled }}
{{- $job := dict "root" . "name" "migration" "part" $part "image" "controlPlane" "resources" $part.migration.resources }}
{{- $secrets := .Values.secrets }}
{{- $tokenPrefix := include "twinpath.fullname" . }}

{{- $steps := list (dict "name" "migrate" "args" (list "migrate")) }}
{{- if $part.manifest }}
{{- $source := dict "configMap" (dict "name" (include "twinpath.name" $job)) }}
{{- $_ := set $job "volumes" (list (dict "name" "manifest" "mountPath" "/etc/twinpath" "readOnly" true "source" $source)) }}
{{- $steps = append $steps (dict "name" "apply" "args" (list "apply" "--file" "/etc/twinpath/manifest.yaml")) }}
{{- end }}
{{- if and .Values.cluster $secrets.agentToken.name }}
{{- $args := list "token" "set" (printf "%s-agents" $tokenPrefix) "--role" "agent" "--cluster" .Values.cluster }}
{{- $steps = append $steps (dict "name" "agent-token" "args" $args "token" $secrets.agentToken) }}
{{- end }}
{{- if and .Values.prometheusSource.enabled (include "twinpath.sourceHasOwnCluster" .) }}
{{- $args := list "token" "set" (printf "%s-prometheus-source" $tokenPrefix) "--role" "agent" "--cluster" .Values.prometheusSource.cluster }}
{{- $steps = append $steps (dict "name" "prometheus-source-token" "args" $args "token" $secrets.prometheusSourceToken) }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- $args := list "token" "set" (printf "%s-metrics" $tokenPrefix) "--role" "viewer" }}
{{- $steps = append $steps (dict "name" "metrics-token" "args" $args "token" $secrets.metricsToken) }}
{{- end }}

{{- if $part.manifest }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "twinpath.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  manifest.yaml: {{ toJson $part.manifest }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "twinpath.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "twinpath.podMetadata" $job | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "twinpath.podSettings" $job | nindent 6 }}
      {{- include "twinpath.volumes" $job | nindent 6 }}
      {{- /* Only init containers run in order, so every step but the last is one. */}}
      {{- range $field, $itsSteps := dict "initContainers" (initial $steps) "containers" (list (last $steps)) }}
      {{- with $itsSteps }}
      {{ $field }}:
        {{- range . }}
        - name: {{ .name }}
          command: [twinpath]
          args: {{ toJson .args }}
          env:
            {{- include "twinpath.controlPlaneEnv" $job | nindent 12 }}
            {{- with .token }}
            {{- include "twinpath.secretEnv" (dict "TWINPATH_TOKEN" .) | indent 12 }}
            {{- end }}
          {{- include "twinpath.containerSettings" $job | nindent 10 }}
        {{- end }}
      {{- end }}
      {{- end }}
{{- end }}
