{{- $part := .Values.engineAgent }}
{{- if $part.enabled }}
{{- $agent := dict "root" . "name" "engine-agent" "part" $part "watchesPods" true }}
{{- include "twinpath.asAgent" $agent }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "twinpath.metadata" $agent | nindent 2 }}
spec:
  {{- /* Two pods at once would count every engine twice. */}}
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $agent | nindent 6 }}
  template:
    metadata:
      {{- include "twinpath.podMetadata" $agent | nindent 6 }}
    spec:
      {{- include "twinpath.podSettings" $agent | nindent 6 }}
      {{- include "twinpath.volumes" $agent | nindent 6 }}
      containers:
        - name: agent
          command: [twinpath-agent]
          args:
            - run
            - --no-host
            - --name
            - engines
            {{- include "twinpath.discoveryArgs" . | indent 12 }}
            {{- include "twinpath.extraArgs" $agent | indent 12 }}
          env:
            - {name: TWINPATH_HEARTBEAT, value: /tmp/heartbeat}
            {{- include "twinpath.agentEnv" $agent | indent 12 }}
            {{- include "twinpath.extraEnv" $agent | indent 12 }}
          {{- include "twinpath.heartbeatProbes" $agent | nindent 10 }}
          {{- include "twinpath.containerSettings" $agent | nindent 10 }}
{{- include "twinpath.podWatcher" $agent }}
{{- end }}
