"""AWS's EFA may report a link speed that is only a placeholder.

An older driver always reports 100 Gb/s. A newer one reports the device's speed, but falls back to 100 Gb/s
if the device gives none. So that one value is never trusted, and any other is.
"""

import re

from twin.specs.hardware import gbps

AMAZON_PCI_VENDOR = "0x1d0f"
PLACEHOLDER_BYTES_PER_S = gbps(100)
_DEVICE_NAME = re.compile(r"efa_\d+|rdma(P\d+)?p\d+s\d+\w*")
"""The driver gives the first name. udev gives the second to what is not InfiniBand, RoCE or iWARP."""


def is_efa(device: str, pci_vendor: str = "") -> bool:
    """Say whether an RDMA device is an EFA: by its PCI vendor if that is known, and otherwise by its name."""
    if pci_vendor:
        return pci_vendor == AMAZON_PCI_VENDOR
    return _DEVICE_NAME.fullmatch(device) is not None
