{{/* This takes the chart's context, and is empty if the control plane has no public address. */}}
{{- define "twinpath.publicHost" -}}
{{ (urlParse .Values.controlPlane.url).hostname }}
{{- end }}

{{/* This takes the chart's context. */}}
{{- define "twinpath.webService" -}}
{{ include "twinpath.fullname" . }}-web.{{ .Release.Namespace }}.svc
{{- end }}

{{/*
Every process of the control plane has this environment. The kubelet and Prometheus call a pod by its address,
so that is an allowed host too, and in brackets for IPv6.
*/}}
{{- define "twinpath.controlPlaneEnv" -}}
{{- $secrets := .root.Values.secrets -}}
{{- $web := printf "%s-web" (include "twinpath.fullname" .root) -}}
{{- $service := include "twinpath.webService" .root -}}
{{- $hosts := list "$(POD_IP)" "[$(POD_IP)]" "localhost" "127.0.0.1" -}}
{{- $hosts = concat $hosts (list $web (trimSuffix ".svc" $service) $service (printf "%s.cluster.local" $service)) -}}
{{- $hosts = append $hosts (include "twinpath.publicHost" .root) -}}
{{- $hosts = append $hosts (urlParse .root.Values.server).hostname -}}
{{- $hosts = concat $hosts (.part.allowedHosts | default list) -}}
{{- $roles := list -}}
{{- range $group, $role := .part.sso.roles -}}
{{- $roles = append $roles (printf "%s=%s" $group $role) -}}
{{- end -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: TWINPATH_ALLOWED_HOSTS
  value: {{ compact $hosts | uniq | join "," | quote }}
{{- include "twinpath.textEnv" (dict
  "TWINPATH_HOME" "/var/lib/twinpath"
  "TWINPATH_HEARTBEAT" "/tmp/heartbeat"
  "TWINPATH_URL" .part.url
  "TWINPATH_HTTPS" (hasPrefix "https://" .part.url)
  "TWINPATH_TRUSTED_PROXIES" (join "," .part.trustedProxies)
  "TWINPATH_SSO_USER_HEADER" .part.sso.userHeader
  "TWINPATH_SSO_GROUPS_HEADER" .part.sso.groupsHeader
  "TWINPATH_SSO_ROLES" (join "," $roles)
  "TWINPATH_ALERT_AFTER_S" (toString .part.alertAfterSeconds)
) }}
{{- include "twinpath.secretEnv" (dict
  "DATABASE_URL" $secrets.databaseUrl
  "REDIS_URL" $secrets.redisUrl
  "TWINPATH_SECRET_KEY" $secrets.secretKey
  "TWINPATH_ALERT_WEBHOOK" $secrets.alertWebhook
  "TWINPATH_ALERTMANAGER_URL" $secrets.alertmanagerUrl
  "TWINPATH_NOTIFY_URLS" $secrets.notifyUrls
) }}
{{- include "twinpath.extraEnv" . }}
{{- end }}
