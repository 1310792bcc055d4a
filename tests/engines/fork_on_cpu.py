"""A vLLM plugin with which a CPU engine of one process forks its core, as a GPU engine can.

The core then need not import torch and vLLM again. Engines with worker processes still spawn theirs.
"""

import os

from vllm.platforms.cpu import CpuPlatform


def register():
    update_config = CpuPlatform.check_and_update_config

    def fork_a_lone_core(config):
        update_config(config)
        parallel = config.parallel_config
        if parallel.distributed_executor_backend == "uni" and parallel.data_parallel_size == 1:
            os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = staticmethod(fork_a_lone_core)
