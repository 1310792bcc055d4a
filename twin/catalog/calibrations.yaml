spec-sheet: {}
generic: {}
vllm: {}
sglang: {}
trtllm: {}
dualpath-paper: {}
