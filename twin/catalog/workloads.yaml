# These are parameters of twin.workloads.generate, solved to give the DualPath paper's five means for each data set.
# append_tokens and generation_tokens are medians over trajectories.
agent-32k:
  max_tokens: 32768
  first_prompt_tokens: 5533
  final_tokens: 29048
  append_tokens: 306
  append_sigma: 1.037
  generation_tokens: 130.3
  generation_sigma: 0.55
agent-48k:
  max_tokens: 49152
  first_prompt_tokens: 7316
  final_tokens: 42951
  append_tokens: 208
  append_sigma: 1.186
  generation_tokens: 150.3
  generation_sigma: 0.55
agent-64k:
  max_tokens: 65536
  first_prompt_tokens: 8891
  final_tokens: 56287
  append_tokens: 161
  append_sigma: 1.348
  generation_tokens: 154.4
  generation_sigma: 0.55
