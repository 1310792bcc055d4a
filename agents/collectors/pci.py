"""Finds a host's GPUs among its PCI devices, which sysfs lists even in a container that is given no GPU."""

from os.path import realpath

from agents.collectors.sysfs import list_folder, read_text

_GPU_CLASSES = {
    "0x10de": ("0x0302", "0x0300"),  # NVIDIA's are 3D or VGA controllers. Its NVSwitches are bridges.
    "0x1002": ("0x0380", "0x1200"),  # AMD's Instincts are display controllers or accelerators.
}


def gpu_addresses(sysfs: str) -> list[str]:
    addresses = []
    for address in list_folder(f"{sysfs}/bus/pci/devices"):
        folder = f"{sysfs}/bus/pci/devices/{address}"
        classes = _GPU_CLASSES.get(read_text(f"{folder}/vendor"))
        if classes and read_text(f"{folder}/class").startswith(classes):
            addresses.append(address)
    return addresses


def pci_path(sysfs: str, address: str) -> str:
    """Return the device's folder, whose path names every bridge above it."""
    return realpath(f"{sysfs}/bus/pci/devices/{address}")
