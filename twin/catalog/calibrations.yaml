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
  compute_efficiency: 0.694
  block_scale_efficiency: 0.657
  widening_efficiency: 0.602
  memory_efficiency: 0.834
  attention_efficiency: 0.791
  kv_read_efficiency: 0.646
  expert_skew: 1.03
  activation_passes: 39.4
  layer_s: 4.88e-05
  latent_layer_s: 4.57e-05
  router_s: 3.85e-05
  kernel_scaling: 1.03
  sequence_s: 1.62e-05
  launch_s: 0.000417
  request_s: 0.0915
  overlap: 0.885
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
  compute_efficiency: 0.694
  block_scale_efficiency: 0.657
  widening_efficiency: 0.602
  memory_efficiency: 0.834
  attention_efficiency: 0.791
  kv_read_efficiency: 0.646
  expert_skew: 1.03
  activation_passes: 59.9
  layer_s: 5.27e-05
  latent_layer_s: 4.03e-05
  router_s: 3.59e-05
  kernel_scaling: 1.03
  sequence_s: 1.38e-05
  launch_s: 0.000484
  request_s: 0.0586
  overlap: 0.885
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
  compute_efficiency: 0.694
  block_scale_efficiency: 0.657
  widening_efficiency: 0.602
  memory_efficiency: 0.834
  attention_efficiency: 0.791
  kv_read_efficiency: 0.646
  expert_skew: 1.03
  activation_passes: 110.0
  layer_s: 6.39e-05
  latent_layer_s: 5.07e-05
  router_s: 4.62e-05
  kernel_scaling: 1.03
  sequence_s: 2.4e-05
  launch_s: 0.0005
  request_s: 0.576
  overlap: 0.885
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
  compute_efficiency: 0.694
  block_scale_efficiency: 0.657
  widening_efficiency: 0.602
  memory_efficiency: 0.834
  attention_efficiency: 0.791
  kv_read_efficiency: 0.646
  expert_skew: 1.03
  activation_passes: 25.9
  layer_s: 4.71e-05
  latent_layer_s: 9.41e-05
  router_s: 5.43e-05
  kernel_scaling: 1.03
  sequence_s: 2.04e-05
  launch_s: 0.000171
  request_s: 0.137
  overlap: 0.885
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
  compute_efficiency: 0.694
  block_scale_efficiency: 0.657
  widening_efficiency: 0.602
  memory_efficiency: 0.834
  attention_efficiency: 0.525
  kv_read_efficiency: 0.646
  expert_skew: 1.03
  activation_passes: 39.4
  layer_s: 4.52e-05
  latent_layer_s: 0.000121
  router_s: 3.85e-05
  kernel_scaling: 1.03
  sequence_s: 0.000197
  launch_s: 0.000654
  request_s: 0.0915
  overlap: 0.885
  storage_efficiency: 0.975
  transfer_efficiency: 0.319
  prompt_token_s: 1.9e-07
