{{- /* A pool is a Deployment, or a LeaderWorkerSet if its instances span hosts. */ -}}
{{- $engines := .Values.engines }}
{{- if $engines.enabled }}

{{- /* TP ranks, the connector's buffer and offloaded KV are all in shared memory. */}}
{{- $volumes := list (dict "name" "shm" "mountPath" "/dev/shm" "source" (dict "emptyDir" (dict "medium" "Memory"))) }}
{{- with $engines.storeClaimName }}
{{- $source := dict "persistentVolumeClaim" (dict "claimName" .) }}
{{- $volumes = append $volumes (dict "name" "store" "mountPath" "/mnt/store" "source" $source) }}
{{- end }}

{{- range $role, $pool := $engines.pools }}
{{- if $pool }}
{{- $part := mergeOverwrite (deepCopy $engines) (pick $pool "resources" "nodeSelector") }}
{{- $gpus := dict "limits" (dict $engines.gpuResource (int $pool.gpus)) }}
{{- /* llm-d's word for a colocated engine is `both`. */}}
{{- $roleLabel := dict $.Values.discovery.roleLabel (ternary "both" $role (eq $role "colocated")) }}
{{- $engine := dict "root" $ "name" $role "part" $part "pool" $pool "image" "engine" "isWorker" false
  "resources" (mergeOverwrite (deepCopy ($part.resources | default dict)) $gpus)
  "volumes" $volumes
  "drainSeconds" $engines.drainSeconds
  "labels" $roleLabel
  "annotations" (dict "twinpath.io/engine" $engines.engine)
}}

{{- /* GPUs are rarely spare, so an update stops an instance first, unless that may be the pool's only one. */}}
{{- $mayBeAlone := or $pool.autoscaled (le (int $pool.replicas) 1) }}
{{- $surge := int (dig "maxSurge" (ternary 1 0 (eq $mayBeAlone true)) $pool) }}
{{- $update := dict "maxSurge" $surge "maxUnavailable" (ternary 1 0 (eq $surge 0)) }}
---
{{- if gt (int $pool.hosts) 1 }}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  {{- include "twinpath.metadata" $engine | nindent 2 }}
spec:
  {{- include "twinpath.engineReplicas" (list $engine "leaderworkerset.x-k8s.io/v1" "LeaderWorkerSet") | indent 2 }}
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson $update }}
  leaderWorkerTemplate:
    size: {{ int $pool.hosts }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      {{- include "twinpath.enginePod" $engine | nindent 6 }}
    workerTemplate:
      {{- include "twinpath.enginePod" (set $engine "isWorker" true) | nindent 6 }}
{{- else }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "twinpath.metadata" $engine | nindent 2 }}
spec:
  {{- include "twinpath.engineReplicas" (list $engine "apps/v1" "Deployment") | indent 2 }}
  progressDeadlineSeconds: {{ add $engines.startupSeconds $engines.drainSeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson $update }}
  selector:
    matchLabels:
      {{- include "twinpath.selectorLabels" $engine | nindent 6 }}
  template:
    {{- include "twinpath.enginePod" $engine | nindent 4 }}
{{- include "twinpath.disruptionBudget" $engine }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
