"""GPUs through NVML. Memory in use is a sign of health, not of load: engines claim their pool at start-up."""

from collections.abc import Callable
from ctypes import byref
from functools import cache
from typing import Any

import pynvml

from agents.collectors.timed import Absent
from twin.specs.sample import GpuSample


@cache
def _initialise() -> None:
    pynvml.nvmlInit()


def read_gpus() -> list[GpuSample]:
    try:
        _initialise()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            raise Absent("no NVIDIA driver") from None
        raise
    return [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]


def _gpu(index: int) -> GpuSample:
    if (gpu := _ask(pynvml.nvmlDeviceGetHandleByIndex, index)) is None:
        return GpuSample(name=f"gpu{index}")
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, gpu, pynvml.nvmlMemory_v2)
    memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    rates, pci = _ask(pynvml.nvmlDeviceGetUtilizationRates, gpu), _ask(pynvml.nvmlDeviceGetPciInfo, gpu)
    return GpuSample(
        name=_ask(pynvml.nvmlDeviceGetUUID, gpu) or f"gpu{index}",
        hbm_used_bytes=memory and memory.used,
        hbm_total_bytes=memory and memory.total,
        busy=rates.gpu / 100 if rates and rates.gpu <= 100 else None,
        sm_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_SM),
        nvlink_domain=_ask(_nvlink_domain, gpu),
        pci_address=pci and pci.busId[-12:].lower(),
    )


def _nvlink_domain(gpu: Any) -> str | None:
    fabric = pynvml.c_nvmlGpuFabricInfo_v2_t()
    pynvml.nvmlDeviceGetGpuFabricInfoV(gpu, byref(fabric))
    # Through its offset, because ctypes cuts a character array at its first zero.
    cluster = bytes(fabric)[type(fabric).clusterUuid.offset :][:16]
    joined = fabric.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and not fabric.status and any(cluster)
    return f"{cluster.hex()}.{fabric.cliqueId}" if joined else None


def _ask(call: Callable[..., Any], *arguments: Any) -> Any:
    """Any call may be unsupported, forbidden or missing from an old driver, and a GPU may be lost."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
