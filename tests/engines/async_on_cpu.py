"""A vLLM plugin with which a CPU engine schedules a step while the last runs, as GPU engines do."""

from vllm.platforms.cpu import CpuPlatform


def register():
    update_config = CpuPlatform.check_and_update_config

    def keep_async_scheduling(config):
        update_config(config)
        config.scheduler_config.async_scheduling = True

    CpuPlatform.check_and_update_config = staticmethod(keep_async_scheduling)
