# These values turn every part on. They need the Secret that docs/kubernetes.md makes,
# with the key alertmanager-url besides.

cluster: agents
model: qwen3-32b
hardware: hgx-h200

images:
  controlPlane: {repository: registry.example/twinpath}
  agent: {repository: registry.example/twinpath-agent}
  engine: {repository: registry.example/twinpath-vllm}

secrets:
  alertmanagerUrl: {name: twinpath}

controlPlane:
  url: https://twinpath.example
  trustedProxies: [10.244.0.0/16]
  ingress: {enabled: true, className: nginx, tlsSecretName: twinpath-tls}
  # The manifest has no nodes and no instances, since the pods are those.
  manifest: |
    version: 1
    clusters:
      - name: agents
        cluster:
          model: qwen3-32b
          prefill: {nodes: 1, hardware: hgx-h200, tp: 4}
          decode: {nodes: 1, hardware: hgx-h200, tp: 4}
        policy: {preset: dualpath}

nodeAgents:
  enabled: true

engineAgent:
  enabled: true

# The agents above already report `agents`, so this source reads another fleet.
prometheusSource:
  enabled: true
  cluster: chat
  url: http://prometheus-operated.monitoring.svc:9090
  colocated: ['namespace="chat"']

gateway:
  enabled: true
  ingress: {enabled: true, className: nginx, host: llm.example, tlsSecretName: llm-tls}

serviceMonitor:
  enabled: true

# Two prefill and two decode instances of vLLM, with the DualPath connector.
engines:
  enabled: true
  checkpoint: Qwen/Qwen3-32B
  storeClaimName: twinpath-store
  resources: {requests: {cpu: "16", memory: 96Gi}}
  pools:
    prefill:
      replicas: 2
      gpus: 4
      args:
        - $(MODEL)
        - --served-model-name=agents
        - --host=$(POD_IP)
        - --port=8000
        - --tensor-parallel-size=4
        - --block-size=64
        - --enable-prompt-tokens-details
        - --kv-transfer-config
        - >-
          {"kv_connector": "DualPathConnector", "kv_connector_module_path": "twinpath_connector",
          "kv_role": "kv_producer", "kv_connector_extra_config":
          {"store": "/mnt/store", "store_gb": 2000, "host": "$(POD_IP)", "buffer_gb": 40}}
    decode:
      replicas: 2
      gpus: 4
      args:
        - $(MODEL)
        - --served-model-name=agents
        - --host=$(POD_IP)
        - --port=8000
        - --tensor-parallel-size=4
        - --block-size=64
        - --enable-prompt-tokens-details
        - --kv-transfer-config
        - >-
          {"kv_connector": "DualPathConnector", "kv_connector_module_path": "twinpath_connector",
          "kv_role": "kv_consumer", "kv_connector_extra_config":
          {"store": "/mnt/store", "store_gb": 2000, "host": "$(POD_IP)", "buffer_gb": 40, "layerwise": false}}
