{{/*
Most helpers take a component: a dict of `root` (the chart's context), `name`, and `part` (the values that
hold its nodeSelector, extraEnv and the like).
*/}}

{{/* The release's name is cut, to leave room for a component's name and for what controllers add to it. */}}
{{- define "twinpath.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-twinpath" .Release.Name) (contains "twinpath" .Release.Name) -}}
{{- $name = replace "." "-" $name -}}
{{- if gt (len $name) 32 -}}
{{- $name = printf "%s-%s" (trunc 25 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "twinpath.name" -}}
{{ include "twinpath.fullname" .root }}-{{ .name }}
{{- end }}

{{- define "twinpath.selectorLabels" -}}
app.kubernetes.io/name: twinpath
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "twinpath.labels" -}}
{{ include "twinpath.selectorLabels" . }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{- define "twinpath.metadata" -}}
name: {{ include "twinpath.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "twinpath.labels" . | nindent 2 }}
{{- end }}
