"""Reads GPUs from dcgm-exporter's series."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from agents.collectors.series import Scrape
from agents.collectors.sysfs import pci_address
from twin.specs.sample import GpuSample
from twin.units import MIB

USED_MIB = "DCGM_FI_DEV_FB_USED"
FREE_MIB = "DCGM_FI_DEV_FB_FREE"
RESERVED_MIB = "DCGM_FI_DEV_FB_RESERVED"
UTILISATION_PERCENT = "DCGM_FI_DEV_GPU_UTIL"
ACTIVE_SHARE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
CLOCK_MHZ = "DCGM_FI_DEV_SM_CLOCK"
NAMES = frozenset({USED_MIB, FREE_MIB, RESERVED_MIB, UTILISATION_PERCENT, ACTIVE_SHARE, CLOCK_MHZ})

GpuFields = dict[str, dict[str, float]]
"""A GPU's values are keyed by metric, and then by MIG instance, which is empty for a whole GPU."""


class _GpuId(NamedTuple):
    name: str
    bus_id: str


def gpus_in(scrape: Scrape) -> list[GpuSample]:
    gpus = defaultdict[_GpuId, GpuFields](lambda: {name: {} for name in NAMES})
    for name in NAMES:
        for labels, value in scrape.rows(name):
            gpu_name = labels.get("UUID") or f"gpu{labels.get('gpu', '')}"
            gpu = _GpuId(gpu_name, labels.get("pci_bus_id", ""))
            mig_instance = labels.get("GPU_I_ID", "")
            gpus[gpu][name][mig_instance] = value
    return [_sample(gpu, gpus[gpu]) for gpu in sorted(gpus)]


def _sample(gpu: _GpuId, fields: GpuFields) -> GpuSample:
    used_bytes = MIB * sum(fields[USED_MIB].values())
    free_bytes = MIB * sum(fields[FREE_MIB].values())
    reserved_bytes = MIB * sum(fields[RESERVED_MIB].values())
    knows_total = fields[USED_MIB] and fields[FREE_MIB]
    return GpuSample(
        name=gpu.name,
        hbm_used_bytes=used_bytes if fields[USED_MIB] else None,
        hbm_total_bytes=used_bytes + free_bytes + reserved_bytes if knows_total else None,
        busy=_busy_share(fields),
        sm_clock_mhz=max(fields[CLOCK_MHZ].values(), default=None),
        pci_address=pci_address(gpu.bus_id) or None,
    )


def _busy_share(fields: GpuFields) -> float | None:
    """Return the GPU's utilisation. Under MIG, or with none, return its graphics engine's activity."""
    is_partitioned = any(mig_instance for values in fields.values() for mig_instance in values)
    utilisations = [percent / 100 for percent in fields[UTILISATION_PERCENT].values() if percent <= 100]
    if utilisations and not is_partitioned:
        return fmean(utilisations)
    activities = [share for share in fields[ACTIVE_SHARE].values() if share <= 1]
    return fmean(activities) if activities else None
