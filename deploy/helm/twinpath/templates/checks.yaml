{{- /* This template writes no object. It refuses values that the schema permits one by one, but not together. */ -}}
{{- $secrets := .Values.secrets }}
{{- $controlPlane := .Values.controlPlane }}
{{- $source := .Values.prometheusSource }}
{{- $gateway := .Values.gateway }}
{{- $engines := .Values.engines }}
{{- $sourceHasOwnCluster := include "twinpath.sourceHasOwnCluster" . }}
{{- $hasAgents := or .Values.nodeAgents.enabled .Values.engineAgent.enabled $gateway.enabled }}
{{- $neededSecrets := list }}

{{- if not (regexMatch "^[a-z]" .Release.Name) }}
  {{- fail "A Service's name must begin with a letter, so begin the release's name with one." }}
{{- end }}
{{- if and (contains "/" .Values.model) (not (hasPrefix "/" .Values.model)) }}
  {{- fail "`model` is a catalog's name, such as qwen3-32b, or the full path of a mounted config.json. It is no Hugging Face name." }}
{{- end }}

{{- if $controlPlane.enabled }}
  {{- $neededSecrets = concat $neededSecrets (list "databaseUrl" "redisUrl" "secretKey") }}
  {{- if .Values.serviceMonitor.enabled }}
    {{- $neededSecrets = append $neededSecrets "metricsToken" }}
  {{- end }}
  {{- if and $controlPlane.ingress.enabled (not $controlPlane.url) }}
    {{- fail "The Ingress needs a host. Set controlPlane.url, as in https://twinpath.example." }}
  {{- end }}
  {{- if and $controlPlane.ingress.enabled (not $controlPlane.trustedProxies) }}
    {{- fail "Set controlPlane.trustedProxies to the network of the ingress controller's pods. Otherwise one person's failed logins lock everyone out." }}
  {{- end }}
  {{- if and $controlPlane.ingress.tlsSecretName (hasPrefix "http://" $controlPlane.url) }}
    {{- fail "The Ingress has TLS, so begin controlPlane.url with https://." }}
  {{- end }}
  {{- if and (or $secrets.alertmanagerUrl.name $secrets.notifyUrls.name) (not $controlPlane.url) }}
    {{- fail "Alerts link to their incidents, so secrets.alertmanagerUrl and secrets.notifyUrls need controlPlane.url." }}
  {{- end }}
  {{- $sso := $controlPlane.sso }}
  {{- if and (or $sso.userHeader $sso.groupsHeader $sso.roles) (not (and $sso.userHeader $sso.roles $controlPlane.trustedProxies)) }}
    {{- fail "Single sign-on needs controlPlane.sso.userHeader, controlPlane.sso.roles and controlPlane.trustedProxies." }}
  {{- end }}
{{- else }}
  {{- if and (or $hasAgents $source.enabled) (not .Values.server) }}
    {{- fail "This release has no control plane, so set `server` to the address of one." }}
  {{- end }}
  {{- if $controlPlane.manifest }}
    {{- fail "This release has no control plane to apply controlPlane.manifest. Give it to `twinpath apply`, and set controlPlane.manifest to \"\"." }}
  {{- end }}
{{- end }}

{{- if or $hasAgents (and $source.enabled (not $sourceHasOwnCluster)) }}
  {{- $neededSecrets = append $neededSecrets "agentToken" }}
  {{- if not .Values.cluster }}
    {{- fail "Set `cluster` to the name under which the agents and the gateway report, as in prod." }}
  {{- end }}
{{- end }}

{{- if $source.enabled }}
  {{- if not $source.url }}
    {{- fail "Set prometheusSource.url to your Prometheus's address." }}
  {{- end }}
  {{- if $sourceHasOwnCluster }}
    {{- $neededSecrets = append $neededSecrets "prometheusSourceToken" }}
  {{- else if .Values.engineAgent.enabled }}
    {{- fail "prometheusSource and engineAgent would both report the cluster's engines. Turn one off, or set prometheusSource.cluster to another cluster." }}
  {{- end }}
{{- end }}

{{- if $gateway.enabled }}
  {{- if or .Values.serviceMonitor.enabled (not $secrets.classKeys.name) }}
    {{- $neededSecrets = append $neededSecrets "gatewayKey" }}
  {{- end }}
  {{- if and $gateway.ingress.enabled (not $gateway.ingress.host) }}
    {{- fail "The gateway's Ingress needs gateway.ingress.host." }}
  {{- end }}
{{- end }}

{{- if $engines.enabled }}
  {{- if not $engines.checkpoint }}
    {{- fail "Set engines.checkpoint to a Hugging Face name, or to a folder in one of engines.extraVolumes." }}
  {{- end }}
  {{- if not (values ($engines.pools | default dict) | compact) }}
    {{- fail "engines.pools is empty. `twinpath plan --out` writes pools, and values-example.yaml has an example." }}
  {{- end }}
  {{- if and $secrets.engineKey.name (eq $engines.engine "sglang") }}
    {{- fail "SGLang takes a key only as an argument, where `ps` shows it. Leave secrets.engineKey without a name." }}
  {{- end }}
  {{- if and .Values.discovery.namespaces (not (has .Release.Namespace .Values.discovery.namespaces)) }}
    {{- fail "This release's engines would not be found. Add its namespace to discovery.namespaces." }}
  {{- end }}
  {{- range $role, $pool := $engines.pools }}
    {{- if $pool }}
      {{- $args := join " " $pool.args }}
      {{- if ne (gt (int $pool.hosts) 1) (not (empty $pool.workerArgs)) }}
        {{- fail (printf "engines.pools.%s needs workerArgs if it has more than 1 in hosts, and takes none otherwise." $role) }}
      {{- end }}
      {{- if not (or $pool.autoscaled (hasKey $pool "replicas")) }}
        {{- fail (printf "Give engines.pools.%s a number of replicas, or set its `autoscaled`." $role) }}
      {{- end }}
      {{- range regexFindAll "(^| )--port[= ][^ ]+" $args -1 }}
        {{- if not (regexMatch "[= ]8000$" .) }}
          {{- fail (printf "The probes ask port 8000, so give engines.pools.%s --port=8000." $role) }}
        {{- end }}
      {{- end }}
      {{- $mountsTheStore := or $engines.storeClaimName (contains "/mnt" (toJson $engines.extraVolumeMounts)) }}
      {{- if and (contains "/mnt/store" $args) (not $mountsTheStore) }}
        {{- fail (printf "engines.pools.%s uses /mnt/store, so set engines.storeClaimName." $role) }}
      {{- end }}
      {{- if contains "DualPathConnector" $args }}
        {{- $neededSecrets = append $neededSecrets "connectorKey" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $neededSecrets }}
  {{- if not (get $secrets .).name }}
    {{- fail (printf "The parts that are on need secrets.%s. Set its name to that of a Secret." .) }}
  {{- end }}
{{- end }}
