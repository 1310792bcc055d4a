{{/*
This writes the template of an engine's pod. The component has `pool`, and `isWorker` for a pod of a
LeaderWorkerSet's group that serves no API.
*/}}
{{- define "twinpath.enginePod" -}}
{{- $values := .root.Values -}}
{{- $engines := $values.engines -}}
{{- $isVllm := eq $engines.engine "vllm" -}}
{{- $args := ternary .pool.workerArgs .pool.args .isWorker | default list -}}
metadata:
  {{- include "twinpath.podMetadata" . | nindent 2 }}
spec:
  {{- include "twinpath.podSettings" . | nindent 2 }}
  {{- include "twinpath.gracePeriod" . | nindent 2 }}
  {{- if not $engines.affinity }}
  {{- /* Twinpath gives a node one role, so the pools keep apart where they can. */}}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchExpressions:
                - {key: {{ quote $values.discovery.roleLabel }}, operator: Exists}
                - {key: {{ quote $values.discovery.roleLabel }}, operator: NotIn, values: {{ values .labels | toJson }}}
  {{- end }}
  {{- include "twinpath.volumes" . | nindent 2 }}
  containers:
    - name: {{ $engines.engine }}
      command: {{ ternary "[vllm, serve]" "[python3, -m, sglang.launch_server]" $isVllm }}
      args:
        {{- range $args }}
        - {{ toJson . }}
        {{- end }}
        {{- /* On SIGTERM vLLM aborts its requests unless it has this option. SGLang waits for them by itself. */}}
        {{- if $isVllm }}
        - --shutdown-timeout
        - {{ int $engines.drainSeconds | quote }}
        {{- end }}
        {{- include "twinpath.extraArgs" . | indent 8 }}
      env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- /* The engine keeps its caches under HOME, and PyTorch needs a name for a user that the image lacks. */}}
        {{- include "twinpath.textEnv" (dict "MODEL" $engines.checkpoint "HOME" "/var/lib/twinpath" "USER" "twinpath") | indent 8 }}
        {{- if contains "DualPathConnector" (join " " (concat $args ($engines.extraArgs | default list))) }}
        {{- include "twinpath.secretEnv" (dict "TWINPATH_CONNECTOR_KEY" $values.secrets.connectorKey) | indent 8 }}
        {{- end }}
        {{- include "twinpath.secretEnv" (dict "VLLM_API_KEY" $values.secrets.engineKey) | indent 8 }}
        {{- range $name, $value := .pool.env }}
        - {{ dict "name" $name "value" $value | toJson }}
        {{- end }}
        {{- include "twinpath.extraEnv" . | indent 8 }}
      {{- if .isWorker }}
      {{- /* A worker exits at once on SIGTERM, so that is put off for as long as its leader may drain. */}}
      {{- include "twinpath.delayShutdown" (add $values.shutdownDelaySeconds $engines.drainSeconds) | nindent 6 }}
      {{- else }}
      ports:
        - {name: http, containerPort: 8000}
      startupProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: {{ div (add $engines.startupSeconds 4) 5 }}
      readinessProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 30
        timeoutSeconds: 25
        failureThreshold: 4
      {{- include "twinpath.delayShutdown" $values.shutdownDelaySeconds | nindent 6 }}
      {{- end }}
      {{- include "twinpath.containerSettings" . | nindent 6 }}
{{- end }}

{{/*
This writes a pool's replicas, given the component and its workload's API version and kind. Kubernetes puts
a field that an upgrade leaves out back to 1, so an autoscaled pool repeats the number that it has now.
*/}}
{{- define "twinpath.engineReplicas" -}}
{{- $engine := first . -}}
{{- if not $engine.pool.autoscaled }}
replicas: {{ int $engine.pool.replicas }}
{{- else }}
{{- with lookup (index . 1) (index . 2) $engine.root.Release.Namespace (include "twinpath.name" $engine) }}
replicas: {{ int .spec.replicas }}
{{- end }}
{{- end }}
{{- end }}
