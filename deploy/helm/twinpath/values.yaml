# By default only the control plane is installed. docs/kubernetes.md explains the parts, and
# values-example.yaml turns every one on.

# The agents and the gateway report to the cluster of this name on the control plane. Each of them needs it.
cluster: ""
# The control plane's address, for the agents and the gateway. By default it is this release's own.
server: ""
# Catalog names, such as qwen3-32b and hgx-h200. They declare a cluster that the control plane has no model for.
model: ""
hardware: ""

# An image's tag is the chart's appVersion by default. No image is published, so build and push your own.
images:
  controlPlane: {repository: twinpath, tag: ""}
  agent: {repository: twinpath-agent, tag: ""}
  # This has the engine, and for the DualPath connector also twinpath-connector.
  engine: {repository: twinpath-vllm, tag: ""}
  pullPolicy: IfNotPresent
  pullSecrets: []

# The chart makes no Secret. Each entry names a key of one of yours, and an entry with no name is not used.
secrets:
  # The control plane needs these three. The secret key is 32 or more random characters.
  databaseUrl: {name: twinpath, key: database-url}
  redisUrl: {name: twinpath, key: redis-url}
  secretKey: {name: twinpath, key: secret-key}
  # Each token is 32 or more random characters, which the migration job registers with the control plane.
  agentToken: {name: twinpath, key: agent-token}
  metricsToken: {name: twinpath, key: metrics-token}  # for the ServiceMonitor
  prometheusSourceToken: {name: twinpath, key: prometheus-source-token}  # for a prometheusSource.cluster
  # The gateway's clients give this key, or one of the class keys, which are written as people=KEY,batch=KEY.
  gatewayKey: {name: twinpath, key: gateway-key}
  classKeys: {name: "", key: class-keys}
  # The gateway gives this key to the engines, and this chart's vLLM engines then ask for it.
  engineKey: {name: "", key: engine-key}
  # Engines with the DualPath connector share this key.
  connectorKey: {name: twinpath, key: connector-key}
  # Alerts go to these. The last two need controlPlane.url.
  alertWebhook: {name: "", key: alert-webhook}
  alertmanagerUrl: {name: "", key: alertmanager-url}
  notifyUrls: {name: "", key: notify-urls}
  # The Prometheus source gives these to Prometheus. The headers are one `Name: value` a line.
  prometheusToken: {name: "", key: token}
  prometheusUser: {name: "", key: username}
  prometheusPassword: {name: "", key: password}
  prometheusHeaders: {name: "", key: headers}
  # These are the private CAs of Prometheus and of `server`, in PEM.
  prometheusCa: {name: "", key: ca.crt}
  serverCa: {name: "", key: ca.crt}

# The parts below also take `resources`, and these, which are passed to Kubernetes as they are:
# nodeSelector, tolerations, affinity, priorityClassName, podLabels, podAnnotations, extraEnv, extraVolumes,
# extraVolumeMounts, and for the agents, the gateway and the engines, extraArgs.

controlPlane:
  enabled: true
  # Browsers reach the control plane here, as in https://twinpath.example. With https, cookies are secure.
  url: ""
  # Other host names by which it is reached. Its Service's names and localhost are always allowed.
  allowedHosts: []
  # The addresses or networks of the proxies in front of it, such as the ingress controller's pods.
  trustedProxies: []
  sso:
    userHeader: ""
    groupsHeader: ""
    roles: {}  # Each group has a role: viewer, operator or admin.
  alertAfterSeconds: 60
  # The text of a manifest, which every install and upgrade applies. `--set-file` reads it from a file.
  manifest: ""
  migration:
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
  web:
    replicas: 2
    # Requests in flight, such as uploads, get this long to finish when a pod stops.
    drainSeconds: 120
    resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 2Gi}}
  ticks:  # These workers make the plans.
    replicas: 2
    resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
  worker:  # These workers run what-ifs and predictions, and deliver alerts.
    replicas: 1
    resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
  clock:
    replicas: 1
    resources: {requests: {cpu: 20m, memory: 128Mi}, limits: {memory: 512Mi}}
  service: {type: ClusterIP, port: 8000, annotations: {}}
  # The Ingress serves the host of `url`, and needs `trustedProxies`.
  ingress:
    enabled: false
    className: ""
    tlsSecretName: ""
    annotations:  # These let a trace be uploaded through ingress-nginx. Other controllers have their own.
      nginx.ingress.kubernetes.io/proxy-body-size: 256m
      nginx.ingress.kubernetes.io/proxy-read-timeout: "900"

# A DaemonSet reports each GPU node's NICs and GPUs. It reads the host's /sys.
nodeAgents:
  enabled: false
  # NVIDIA's runtime puts NVML into the container. Give "" where that runtime is already the default.
  runtimeClassName: nvidia
  nics: []  # Each is PATTERN=ROLE[@GBPS], as in mlx5_bond*=storage.
  nodeSelector: {nvidia.com/gpu.present: "true"}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  resources: {requests: {cpu: 20m, memory: 96Mi}, limits: {memory: 256Mi}}

# The engines' agent and the gateway find the engines among these pods.
discovery:
  # By default it selects this release's engines or, if it has none, every pod with the role's label.
  selector: ""
  namespaces: []  # The default is the release's own. Each gets a Role.
  roleLabel: llm-d.ai/role
  enginePort: ""  # A number or a name. By default it is read from each pod.

# One pod scrapes all of the engines.
engineAgent:
  enabled: false
  resources: {requests: {cpu: 100m, memory: 192Mi}, limits: {memory: 1Gi}}

# One pod reads a fleet from your Prometheus, in place of the two kinds of agent above.
prometheusSource:
  enabled: false
  url: ""
  # By default it reports to `cluster`. Another cluster needs secrets.prometheusSourceToken.
  cluster: ""
  # These label selectors pick each pool's series. The default is role=ROLE.
  prefill: []
  decode: []
  colocated: []
  nics: []
  stepSeconds: 15  # The seconds between samples.
  headers: {}  # As in X-Scope-OrgID: tenant. Put secret ones in secrets.prometheusHeaders.
  resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 1Gi}}

gateway:
  enabled: false
  # An update stops one pod at a time, so with a single replica there is a gap.
  replicas: 2
  # With false, the gateway serves the instances that the cluster's manifest declares, and gets no Role.
  watchPods: true
  # Requests in flight get this long to finish when a pod stops.
  drainSeconds: 120
  # The limit leaves room for the 512 MiB of requests and answers that the gateway may hold.
  resources: {requests: {cpu: "1", memory: 512Mi}, limits: {memory: 1536Mi}}
  service: {type: ClusterIP, port: 8080, annotations: {}}
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations:  # These let long prompts and slow streams through ingress-nginx.
      nginx.ingress.kubernetes.io/proxy-body-size: 64m
      nginx.ingress.kubernetes.io/proxy-buffering: "off"
      nginx.ingress.kubernetes.io/proxy-read-timeout: "900"

# The engines themselves. `twinpath plan --out` writes these values, and values-example.yaml has an example.
engines:
  enabled: false
  engine: vllm  # or sglang
  # A Hugging Face name, or a folder in one of extraVolumes. The pools' args have it as $(MODEL).
  checkpoint: ""
  # This PersistentVolumeClaim is mounted at /mnt/store. Every node must be able to write it, as user 10001.
  storeClaimName: ""
  runtimeClassName: nvidia
  gpuResource: nvidia.com/gpu
  # An engine gets this long to load its model.
  startupSeconds: 1800
  # Requests in flight get this long to finish when a pod stops.
  drainSeconds: 120
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  resources: {requests: {cpu: "4", memory: 32Gi}}
  # The keys are prefill, decode and colocated. Each pool has:
  #   replicas     the number of instances
  #   autoscaled   with true, the number of instances is left to KEDA or an HPA
  #   gpus         the GPUs of each pod
  #   args         the arguments of `vllm serve` or `sglang.launch_server`, with --port 8000
  #   env          more variables, by name. Their values and the args may use $(POD_IP) and $(MODEL)
  #   hosts        with more than 1, an instance is a LeaderWorkerSet's group of this many pods
  #   workerArgs   the arguments of that group's other pods
  #   maxSurge     the spare instances in an update. The default is 0, or 1 if there may be only one replica
  #   resources, nodeSelector   these are merged over those above
  pools: {}

# Prometheus Operator scrapes the control plane and the gateway. It needs that operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The web server and the gateway listen on this address. Give "::" where pods have IPv6 addresses.
listenAddress: 0.0.0.0
# A pod that stops goes on serving for this long, while Services and ingress controllers learn of it.
shutdownDelaySeconds: 10
# A drain of a node takes at most one pod of each part at a time.
disruptionBudgets: true

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
