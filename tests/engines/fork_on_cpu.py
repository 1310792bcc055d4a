"""A vLLM plugin with which a CPU engine forks its core and its workers, as a GPU engine can.

They then need not import torch and vLLM again. `test_layouts.py` also has engines that spawn theirs.
"""

import os

from vllm.platforms.cpu import CpuPlatform


def register():
    update_config = CpuPlatform.check_and_update_config

    def fork_processes(config):
        update_config(config)
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = staticmethod(fork_processes)
