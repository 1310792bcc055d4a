{{/* These helpers write what all pods have in common. Each takes a component, unless it says otherwise. */}}

{{/* This takes a user's text for a variable or an argument, where Kubernetes would expand $(NAME) and $$. */}}
{{- define "twinpath.literal" -}}
{{ toString . | replace "$" "$$" | toJson }}
{{- end }}

{{/* This takes a dict from variables' names to texts, and leaves out the empty ones. */}}
{{- define "twinpath.textEnv" -}}
{{- range $variable, $text := . }}
{{- if $text }}
- name: {{ $variable }}
  value: {{ include "twinpath.literal" $text }}
{{- end }}
{{- end }}
{{- end }}

{{/* This takes a dict from variables' names to entries of `secrets`, and leaves out those with no name. */}}
{{- define "twinpath.secretEnv" -}}
{{- range $variable, $secret := . }}
{{- if $secret.name }}
- name: {{ $variable }}
  valueFrom:
    secretKeyRef: {name: {{ quote $secret.name }}, key: {{ quote $secret.key }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The component may have `labels` and `annotations` for its pods, which the user's cannot replace. */}}
{{- define "twinpath.podMetadata" -}}
{{- $labels := include "twinpath.selectorLabels" . | fromYaml -}}
labels:
  {{- merge $labels (.labels | default dict) (.part.podLabels | default dict) | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) (.part.podAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Only a component with `watchesPods` has a service account and a token. */}}
{{- define "twinpath.podSettings" -}}
{{- if .watchesPods -}}
serviceAccountName: {{ include "twinpath.name" . }}
{{ end -}}
automountServiceAccountToken: {{ .watchesPods | default false }}
{{- /* A Service named vllm or twinpath would otherwise set VLLM_PORT or TWINPATH_PORT. */}}
enableServiceLinks: false
{{- /* The pod's pause process is then PID 1, and reaps orphans. */}}
shareProcessNamespace: true
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .part "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "twinpath.spreadOverNodes" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "twinpath.selectorLabels" . | nindent 8 }}
{{- end }}

{{/*
The root is read-only, so every pod has a folder for its state and a temporary one. A component's own
`volumes` are a list of dicts, each with a `name`, a `mountPath`, a `source` and optionally `readOnly`.
*/}}
{{- define "twinpath.volumes" -}}
volumes:
  - {name: state, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- range .volumes }}
  - {{ merge (dict "name" .name) .source | toJson }}
  {{- end }}
  {{- with .part.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The component has `image`, which is a key of `images`, and `resources`. */}}
{{- define "twinpath.containerSettings" -}}
{{- $image := get .root.Values.images .image -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ .root.Values.images.pullPolicy }}
securityContext:
  {{- toYaml .root.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (.resources | default dict) | nindent 2 }}
volumeMounts:
  - {name: state, mountPath: /var/lib/twinpath}
  - {name: tmp, mountPath: /tmp}
  {{- range .volumes }}
  - {{ omit . "source" | toJson }}
  {{- end }}
  {{- with .part.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "twinpath.extraEnv" -}}
{{- range .part.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "twinpath.extraArgs" -}}
{{- range .part.extraArgs }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/*
A process with no port touches the file TWINPATH_HEARTBEAT while it works. It is ready while that file is under
a minute old, and is restarted after five minutes more.
*/}}
{{- define "twinpath.heartbeatProbes" -}}
{{- $check := list "sh" "-c" "find \"$TWINPATH_HEARTBEAT\" -mmin -1 | grep -q ." | toJson -}}
readinessProbe:
  exec: {command: {{ $check }}}
  periodSeconds: 10
  timeoutSeconds: 5
livenessProbe:
  exec: {command: {{ $check }}}
  periodSeconds: 30
  timeoutSeconds: 5
  failureThreshold: 10
{{- end }}

{{/* This takes the seconds for which SIGTERM is put off. */}}
{{- define "twinpath.delayShutdown" -}}
lifecycle:
  preStop:
    exec: {command: [sleep, {{ int . | quote }}]}
{{- end }}

{{/* The component has `drainSeconds`. The grace period covers the delay, the drain, and 30 s in which to exit. */}}
{{- define "twinpath.gracePeriod" -}}
terminationGracePeriodSeconds: {{ add .root.Values.shutdownDelaySeconds .drainSeconds 30 }}
{{- end }}

{{/* An update starts a new pod, and stops an old one only when the new one is ready. */}}
{{- define "twinpath.surgeStrategy" -}}
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
{{- end }}

{{/* With maxUnavailable, a part that has one replica does not block a drain. */}}
{{- define "twinpath.disruptionBudget" -}}
{{- if .root.Values.disruptionBudgets }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "twinpath.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
