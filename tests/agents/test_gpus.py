"""NVML is tested through its real binding, against a library that stands in for the driver's."""

import json
import subprocess
from pathlib import Path

import pytest

from agents.collectors import dcgm, node_exporter
from agents.collectors.series import Scrape, parse
from tests.support import command, program


def nvml_gpus(folder, *flags):
    source = Path(__file__).with_name("libnvidia-ml.c")
    subprocess.run(
        [program("cc"), "-shared", "-fPIC", *flags, source, "-o", folder / "libnvidia-ml.so.1"], check=True
    )
    return json.loads(command("twinpath-agent", "sample", "--json", LD_LIBRARY_PATH=str(folder)).stdout)[
        "gpus"
    ]


def test_nvml_reports_what_each_gpu_can_say(tmp_path):
    healthy, mig, lost = nvml_gpus(tmp_path)
    assert healthy == {
        "name": "GPU-1",
        "hbm_used_bytes": 850,
        "hbm_total_bytes": 1000,
        "busy": 0.87,
        "sm_clock_mhz": 1965,
        "nvlink_domain": "00" * 15 + "ab.7",
        "pci_address": "0008:0a:00.0",
    }
    assert (mig["busy"], mig["hbm_used_bytes"], mig["nvlink_domain"]) == (None, None, None)
    assert {key for key, value in lost.items() if value is not None} == {"name"}


def test_an_old_driver_is_asked_in_the_old_way(tmp_path):
    healthy = nvml_gpus(tmp_path, "-DOLD")[0]
    assert (healthy["hbm_used_bytes"], healthy["nvlink_domain"]) == (900, None)


def dcgm_gpus(text):
    return dcgm.gpus_in(Scrape(0, parse(text, dcgm.NAMES)))


def test_a_blank_marker_is_unknown():
    """gpu-monitoring-tools 152."""
    (gpu,) = dcgm_gpus('DCGM_FI_DEV_GPU_UTIL{gpu="0"} 9223372036854775794\nDCGM_FI_DEV_FB_USED{gpu="0"} 1')
    assert (gpu.busy, gpu.hbm_used_bytes, gpu.hbm_total_bytes) == (None, 2**20, None)


@pytest.mark.parametrize(
    ("profiled", "busy"), [('DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="1"} 0.6', 0.6), ("", None)]
)
def test_under_mig_a_utilisation_of_zero_is_not_idleness(profiled, busy):
    """dcgm-exporter 430."""
    assert dcgm_gpus('DCGM_FI_DEV_GPU_UTIL{gpu="0",GPU_I_ID="1"} 0\n' + profiled)[0].busy == busy


def test_the_gb200_captures(data):
    gpus = dcgm_gpus((data / "telemetry/dcgm/dcgm-exporter-gb200.prom").read_text())
    assert (len(gpus), gpus[0].hbm_total_bytes, gpus[0].pci_address) == (4, 189470 * 2**20, "0008:06:00.0")
    text = (data / "telemetry/node_exporter/gb200-infiniband.prom").read_text()
    port = node_exporter.ports_in(Scrape(0, parse(text, node_exporter.NAMES)))[0]
    assert (port.name, port.rx_bytes, port.speed_bytes_per_s) == ("mlx5_0/1", 457513632683608, 1e11)
