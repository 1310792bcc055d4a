{{- $part := .Values.prometheusSource }}
{{- if $part.enabled }}
{{- $secrets := .Values.secrets }}
{{- $source := dict "root" . "name" "prometheus-source" "part" $part "cluster" $part.cluster }}
{{- if include "twinpath.sourceHasOwnCluster" . }}
{{- $_ := set $source "token" $secrets.prometheusSourceToken }}
{{- end }}
{{- if $secrets.prometheusCa.name }}
{{- $volume := include "twinpath.caVolume" (dict "name" "prometheus-ca" "secret" $secrets.prometheusCa) | fromJson }}
{{- $_ := set $source "volumes" (list $volume) }}
{{- end }}
{{- include "twinpath.asAgent" $source }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "twinpath.metadata" $source | nindent 2 }}
spec:
  {{- /* Two pods at once would count the fleet twice. */}}
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $source | nindent 6 }}
  template:
    metadata:
      {{- include "twinpath.podMetadata" $source | nindent 6 }}
    spec:
      {{- include "twinpath.podSettings" $source | nindent 6 }}
      {{- include "twinpath.volumes" $source | nindent 6 }}
      containers:
        - name: source
          command: [twinpath-agent]
          args:
            - prometheus
            - {{ include "twinpath.literal" $part.url }}
            {{- with $part.stepSeconds }}
            - --step
            - {{ int . | quote }}
            {{- end }}
            {{- range $role := list "prefill" "decode" "colocated" }}
            {{- include "twinpath.option" (prepend (get $part $role | default list) (printf "--%s" $role)) | indent 12 }}
            {{- end }}
            {{- include "twinpath.option" (prepend ($part.nics | default list) "--nic") | indent 12 }}
            {{- range $name, $value := $part.headers }}
            {{- include "twinpath.option" (list "--header" (printf "%s: %s" $name $value)) | indent 12 }}
            {{- end }}
            {{- if $secrets.prometheusCa.name }}
            - --ca-file
            - /etc/prometheus-ca/ca.crt
            {{- end }}
            {{- include "twinpath.extraArgs" $source | indent 12 }}
          env:
            - {name: TWINPATH_HEARTBEAT, value: /tmp/heartbeat}
            {{- include "twinpath.agentEnv" $source | indent 12 }}
            {{- include "twinpath.secretEnv" (dict
              "TWINPATH_PROMETHEUS_TOKEN" $secrets.prometheusToken
              "TWINPATH_PROMETHEUS_USER" $secrets.prometheusUser
              "TWINPATH_PROMETHEUS_PASSWORD" $secrets.prometheusPassword
              "TWINPATH_PROMETHEUS_HEADERS" $secrets.prometheusHeaders
            ) | indent 12 }}
            {{- include "twinpath.extraEnv" $source | indent 12 }}
          {{- include "twinpath.heartbeatProbes" $source | nindent 10 }}
          {{- include "twinpath.containerSettings" $source | nindent 10 }}
{{- end }}
