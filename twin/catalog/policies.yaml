# Each preset lists the switches in which it differs from the defaults of twin.specs.policy.Switches.
basic:
  description: The DualPath paper's baseline, with round-robin placement and all reading done by prefill.
  second_path: false
  placement: round-robin
  loading: blocking
  quota_s: null
stock:
  description: vLLM or SGLang as they come, with a prefix cache in HBM and DRAM and routing by prefix.
  second_path: false
  placement: affinity
  loading: background
  quota_s: null
  local_cache: true
  batch_tokens: 8192
prefill-only:
  description: Prefill loads cached KV from the store layer by layer, and decode reads nothing.
  second_path: false
dualpath:
  description: Decode nodes also read cached KV from the store, so that every storage NIC is used.
adaptive:
  description: DualPath, plus KV retention on decode, split reads and steering around slow nodes.
  read_by: finish-time
  split_reads: true
  keep_in: hbm+dram
  read_ahead_s: 0.5
  steer: true
oracle:
  description: DualPath with KV that moves in no time. It is an upper bound, and cannot be deployed.
  free_io: true
