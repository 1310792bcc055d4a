{{/* These helpers serve every process of the agent's image, the gateway included. */}}

{{/* This takes the chart's context, and is empty unless the Prometheus source reports to another cluster. */}}
{{- define "twinpath.sourceHasOwnCluster" -}}
{{- if and .Values.prometheusSource.cluster (ne .Values.prometheusSource.cluster .Values.cluster) }}true{{ end }}
{{- end }}

{{/* This takes `name` and `secret`, and returns as JSON a volume that has the secret in /etc/NAME/ca.crt. */}}
{{- define "twinpath.caVolume" -}}
{{- $source := dict "secretName" .secret.name "items" (list (dict "key" .secret.key "path" "ca.crt")) -}}
{{ dict "name" .name "mountPath" (printf "/etc/%s" .name) "readOnly" true "source" (dict "secret" $source) | toJson }}
{{- end }}

{{/* This completes a component of the agent's image, and prints nothing. */}}
{{- define "twinpath.asAgent" -}}
{{- $_ := set . "image" "agent" -}}
{{- $_ = set . "resources" .part.resources -}}
{{- $serverCa := .root.Values.secrets.serverCa -}}
{{- if $serverCa.name -}}
{{- $volume := include "twinpath.caVolume" (dict "name" "server-ca" "secret" $serverCa) | fromJson -}}
{{- $_ = set . "volumes" (append (.volumes | default list) $volume) -}}
{{- end -}}
{{- end }}

{{/* The component may have its own `cluster` and `token`. */}}
{{- define "twinpath.agentEnv" -}}
{{- $values := .root.Values -}}
{{- $ownServer := printf "http://%s:%d" (include "twinpath.webService" .root) (int $values.controlPlane.service.port) -}}
{{- include "twinpath.textEnv" (dict
  "TWINPATH_SERVER" ($values.server | default $ownServer)
  "TWINPATH_CLUSTER" (.cluster | default $values.cluster)
  "XDG_STATE_HOME" "/var/lib/twinpath"
  "SSL_CERT_FILE" (and $values.secrets.serverCa.name "/etc/server-ca/ca.crt")
) }}
{{- include "twinpath.secretEnv" (dict "TWINPATH_TOKEN" (.token | default $values.secrets.agentToken)) }}
{{- end }}

{{/* This takes a list of an option and its texts, and repeats the option for each text that is not empty. */}}
{{- define "twinpath.option" -}}
{{- $option := first . -}}
{{- range rest . | compact }}
- {{ $option }}
- {{ include "twinpath.literal" . }}
{{- end }}
{{- end }}

{{/* This takes the chart's context. */}}
{{- define "twinpath.discoveryArgs" -}}
{{- $discovery := .Values.discovery -}}
{{- $selector := $discovery.roleLabel -}}
{{- if .Values.engines.enabled -}}
{{- $selector = printf "app.kubernetes.io/name=twinpath,app.kubernetes.io/instance=%s,%s" .Release.Name $selector -}}
{{- end -}}
{{- include "twinpath.option" (list "--kubernetes" ($discovery.selector | default $selector)) }}
{{- include "twinpath.option" (prepend ($discovery.namespaces | default (list .Release.Namespace)) "--namespace") }}
{{- include "twinpath.option" (list "--role-label" $discovery.roleLabel) }}
{{- include "twinpath.option" (list "--engine-port" $discovery.enginePort) }}
{{- include "twinpath.option" (list "--model" .Values.model) }}
{{- include "twinpath.option" (list "--hardware" .Values.hardware) }}
{{- end }}

{{/* A component that watches pods has a service account, which may list and watch them and do nothing else. */}}
{{- define "twinpath.podWatcher" -}}
{{- $release := .root.Release -}}
{{- $account := include "twinpath.name" . }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "twinpath.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- range $namespace := .root.Values.discovery.namespaces | default (list $release.Namespace) }}
{{- /* Releases of one name in two namespaces may both watch a third. */}}
{{- $role := ternary $account (printf "%s.%s" $account $release.Namespace) (eq $namespace $release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "twinpath.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "twinpath.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $release.Namespace }}}
{{- end }}
{{- end }}
