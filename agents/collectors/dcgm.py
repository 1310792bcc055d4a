"""GPUs from dcgm-exporter's series."""

from collections import defaultdict
from statistics import fmean

from agents.collectors.series import Scrape
from twin.specs.sample import GpuSample

USED, FREE, RESERVED = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_FB_RESERVED"
UTILISATION, ACTIVE, CLOCK = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_SM_CLOCK"
NAMES = frozenset({USED, FREE, RESERVED, UTILISATION, ACTIVE, CLOCK})

Fields = dict[str, dict[str, float]]
"""By name, then by MIG instance."""


def gpus_in(scrape: Scrape) -> list[GpuSample]:
    found = defaultdict[tuple[str, str], Fields](lambda: {name: {} for name in NAMES})
    for name in NAMES:
        for labels, value in scrape.rows(name):
            gpu = labels.get("UUID") or f"gpu{labels.get('gpu', '')}", labels.get("pci_bus_id", "")
            found[gpu][name][labels.get("GPU_I_ID", "")] = value
    return [_gpu(*gpu, fields) for gpu, fields in sorted(found.items())]


def _gpu(name: str, bus: str, fields: Fields) -> GpuSample:
    used, free, reserved = (sum(fields[part].values()) * 2**20 for part in (USED, FREE, RESERVED))
    partitioned = any(instance for values in fields.values() for instance in values)
    shares = (
        [] if partitioned else [percent / 100 for percent in fields[UTILISATION].values() if percent <= 100]
    )
    shares = shares or [share for share in fields[ACTIVE].values() if share <= 1]
    return GpuSample(
        name=name,
        hbm_used_bytes=used if fields[USED] else None,
        hbm_total_bytes=used + free + reserved if fields[USED] and fields[FREE] else None,
        busy=fmean(shares) if shares else None,
        sm_clock_mhz=max(fields[CLOCK].values(), default=None),
        pci_address=bus[-12:].lower() or None,
    )
