# Written by `make bench NAME=fit`. twin.specs.calibration explains each parameter.
spec-sheet: {}
generic:
  fit:
    gpus:
    - b200
    - b300
    - gb200
    - gb300
    - h100
    - h20
    - h200
    - h800
    max_context_tokens: 10000
    source: public benchmarks of vLLM, SGLang and TensorRT-LLM, none with a long cached prefix
  nvlink_efficiency: 0.551
  all_to_all_efficiency: 0.453
  nic_efficiency: 0.876
  all_reduce_s: 5.85e-06
  all_to_all_s: 1.27e-05
  peer_doubling_s: 3.14e-07
  infiniband_s: 1.09e-05
  compute_efficiency: 0.693
  block_scale_efficiency: 0.647
  widening_efficiency: 0.637
  memory_efficiency: 0.825
  attention_efficiency: 0.816
  kv_read_efficiency: 0.649
  expert_skew: 1.01
  activation_passes: 39.7
  layer_s: 4.98e-05
  latent_layer_s: 5.4e-05
  router_s: 4.44e-05
  kernel_scaling: 1.36
  sequence_s: 1.63e-05
  launch_s: 0.000398
  request_s: 0.0906
  overlap: 0.949
vllm:
  fit:
    gpus:
    - b200
    - b300
    - gb200
    - gb300
    - h100
    - h200
    max_context_tokens: 10000
    source: public benchmarks of vLLM, SGLang and TensorRT-LLM, none with a long cached prefix
  nvlink_efficiency: 0.551
  all_to_all_efficiency: 0.453
  nic_efficiency: 0.876
  all_reduce_s: 5.85e-06
  all_to_all_s: 1.27e-05
  peer_doubling_s: 3.14e-07
  infiniband_s: 1.09e-05
  compute_efficiency: 0.693
  block_scale_efficiency: 0.647
  widening_efficiency: 0.637
  memory_efficiency: 0.825
  attention_efficiency: 0.816
  kv_read_efficiency: 0.649
  expert_skew: 1.01
  activation_passes: 57.2
  layer_s: 5.23e-05
  latent_layer_s: 5.05e-05
  router_s: 4.36e-05
  kernel_scaling: 1.36
  sequence_s: 1.5e-05
  launch_s: 0.000462
  request_s: 0.0598
  overlap: 0.949
sglang:
  fit:
    gpus:
    - b200
    - b300
    - gb200
    - gb300
    - h100
    - h20
    - h200
    max_context_tokens: 9216
    source: public benchmarks of vLLM, SGLang and TensorRT-LLM, none with a long cached prefix
  nvlink_efficiency: 0.551
  all_to_all_efficiency: 0.453
  nic_efficiency: 0.876
  all_reduce_s: 5.85e-06
  all_to_all_s: 1.27e-05
  peer_doubling_s: 3.14e-07
  infiniband_s: 1.09e-05
  compute_efficiency: 0.693
  block_scale_efficiency: 0.647
  widening_efficiency: 0.637
  memory_efficiency: 0.825
  attention_efficiency: 0.816
  kv_read_efficiency: 0.649
  expert_skew: 1.01
  activation_passes: 108.0
  layer_s: 6.82e-05
  latent_layer_s: 5.89e-05
  router_s: 4.71e-05
  kernel_scaling: 1.36
  sequence_s: 2.48e-05
  launch_s: 0.000466
  request_s: 0.582
  overlap: 0.949
trtllm:
  fit:
    gpus:
    - b200
    - h100
    - h200
    max_context_tokens: 9216
    source: public benchmarks of vLLM, SGLang and TensorRT-LLM, none with a long cached prefix
  nvlink_efficiency: 0.551
  all_to_all_efficiency: 0.453
  nic_efficiency: 0.876
  all_reduce_s: 5.85e-06
  all_to_all_s: 1.27e-05
  peer_doubling_s: 3.14e-07
  infiniband_s: 1.09e-05
  compute_efficiency: 0.693
  block_scale_efficiency: 0.647
  widening_efficiency: 0.637
  memory_efficiency: 0.825
  attention_efficiency: 0.816
  kv_read_efficiency: 0.649
  expert_skew: 1.01
  activation_passes: 27.5
  layer_s: 4.64e-05
  latent_layer_s: 0.000104
  router_s: 7.73e-05
  kernel_scaling: 1.36
  sequence_s: 1.84e-05
  launch_s: 0.000227
  request_s: 0.135
  overlap: 0.949
dualpath-paper:
  fit:
    gpus:
    - h200
    - h800
    max_context_tokens: 65536
    source: the DualPath paper's JCTs, measured on its authors' own engine
  nvlink_efficiency: 0.551
  all_to_all_efficiency: 0.453
  nic_efficiency: 0.876
  all_reduce_s: 5.85e-06
  all_to_all_s: 1.27e-05
  peer_doubling_s: 3.14e-07
  infiniband_s: 1.09e-05
  compute_efficiency: 0.693
  block_scale_efficiency: 0.647
  widening_efficiency: 0.637
  memory_efficiency: 0.825
  attention_efficiency: 0.45
  kv_read_efficiency: 0.649
  expert_skew: 1.01
  activation_passes: 39.7
  layer_s: 5.0e-05
  latent_layer_s: 0.00011
  router_s: 4.44e-05
  kernel_scaling: 1.36
  sequence_s: 0.0002
  launch_s: 0.0014
  request_s: 0.0906
  overlap: 0.949
  storage_efficiency: 0.94
  transfer_efficiency: 0.35
  prompt_token_s: 5.0e-07
