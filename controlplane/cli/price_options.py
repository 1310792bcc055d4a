"""The options with which `plan` and `advise` take the user's hardware and prices."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from twin.errors import InputError

StorageNicPriceOption = Annotated[float, Option(help="The price of one storage NIC for an hour.")]
DramPriceOption = Annotated[
    float | None, Option(help="The price of one GB of DRAM for a month, in a prefix cache or a buffer.")
]
StoragePriceOption = Annotated[
    float | None, Option(help="The price of one TB of the shared store for a month.")
]
HeadroomOption = Annotated[float, Option(help="The share of capacity to leave unused, from 0 to 0.9.")]


class ParsedPrices(NamedTuple):
    body: dict[str, Any]
    files: list[Path]
    """Hardware that is not in the catalog was read from these files."""


def parse_prices(
    hardware: list[str], storage_nic_price: float, dram_price: float | None, storage_price: float | None
) -> ParsedPrices:
    """Return a goal's prices. Each item of `hardware` is `NODE` or `NODE=PRICE`."""
    from twin.io.files import DESCRIPTION_SUFFIXES, read_mapping

    if storage_nic_price and not hardware:
        raise InputError("--storage-nic-price needs the price of a GPU-hour, as in --hardware hgx-h200=3.5")
    offers = []
    files = []
    for text in hardware:
        node, _, price = (part.strip() for part in text.partition("="))
        is_a_file = node.lower().endswith(DESCRIPTION_SUFFIXES)
        if is_a_file:
            files.append(Path(node))
        described = read_mapping(Path(node)) if is_a_file else node
        offers.append(
            {"hardware": described, "gpu_hour": price or None, "storage_nic_hour": storage_nic_price}
        )
    return ParsedPrices(
        {"offers": offers, "dram_gb_month": dram_price, "storage_tb_month": storage_price}, files
    )
