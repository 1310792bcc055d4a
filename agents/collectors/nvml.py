"""Reads GPUs through NVML. HBM in use shows health and not load, as engines claim their pool at start-up."""

from collections.abc import Callable
from ctypes import byref
from functools import cache
from typing import Any

import pynvml

from agents.collectors.collector import Absent
from agents.collectors.sysfs import pci_address
from twin.specs.sample import GpuSample

UUID_BYTES = 16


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
    return [_read_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]


def _read_gpu(index: int) -> GpuSample:
    gpu = _try(pynvml.nvmlDeviceGetHandleByIndex, index)
    if gpu is None:
        return GpuSample(name=f"gpu{index}")
    memory = _try(pynvml.nvmlDeviceGetMemoryInfo, gpu, pynvml.nvmlMemory_v2)
    if memory is None:
        memory = _try(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    utilisation = _try(pynvml.nvmlDeviceGetUtilizationRates, gpu)
    pci = _try(pynvml.nvmlDeviceGetPciInfo, gpu)
    return GpuSample(
        name=_try(pynvml.nvmlDeviceGetUUID, gpu) or f"gpu{index}",
        hbm_used_bytes=memory.used if memory else None,
        hbm_total_bytes=memory.total if memory else None,
        busy=utilisation.gpu / 100 if utilisation and utilisation.gpu <= 100 else None,
        sm_clock_mhz=_try(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_SM),
        nvlink_domain=_try(_nvlink_domain, gpu),
        pci_address=pci_address(pci.busId) if pci else None,
    )


def _nvlink_domain(gpu: Any) -> str | None:
    fabric = pynvml.c_nvmlGpuFabricInfo_v2_t()
    pynvml.nvmlDeviceGetGpuFabricInfoV(gpu, byref(fabric))
    # The UUID is read by its offset, because ctypes cuts a character array at its first zero.
    offset = type(fabric).clusterUuid.offset
    cluster_uuid = bytes(fabric)[offset : offset + UUID_BYTES]
    has_joined = fabric.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and not fabric.status
    return f"{cluster_uuid.hex()}.{fabric.cliqueId}" if has_joined and any(cluster_uuid) else None


def _try(call: Callable[..., Any], *arguments: Any) -> Any:
    """Return None if the call is unsupported, forbidden or missing from an old driver, or the GPU is lost."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
