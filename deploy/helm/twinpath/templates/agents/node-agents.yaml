{{- $part := .Values.nodeAgents }}
{{- if $part.enabled }}
{{- /* The host's own mount of /sys shows the host's interfaces, so the pod needs no hostNetwork. */}}
{{- $sys := dict "name" "sys" "mountPath" "/host/sys" "readOnly" true "source" (dict "hostPath" (dict "path" "/sys")) }}
{{- $agent := dict "root" . "name" "node-agent" "part" $part "volumes" (list $sys) }}
{{- include "twinpath.asAgent" $agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "twinpath.metadata" $agent | nindent 2 }}
spec:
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
            - --sysfs
            - /host/sys
            {{- include "twinpath.option" (prepend ($part.nics | default list) "--nic") | indent 12 }}
            {{- include "twinpath.extraArgs" $agent | indent 12 }}
          env:
            - name: TWINPATH_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: TWINPATH_HEARTBEAT, value: /tmp/heartbeat}
            {{- /* With NVIDIA's runtime these two bring in NVML, and claim no GPU. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- include "twinpath.agentEnv" $agent | indent 12 }}
            {{- include "twinpath.extraEnv" $agent | indent 12 }}
          {{- include "twinpath.heartbeatProbes" $agent | nindent 10 }}
          {{- include "twinpath.containerSettings" $agent | nindent 10 }}
{{- end }}
