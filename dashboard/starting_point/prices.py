"""The card of hardware and prices, which the Advice and Planner pages share."""

from typing import Any, NamedTuple

from dash import Input, Output, State, callback, dcc, html

from dashboard.drafts import FormPart, FormValues, text_of
from dashboard.forms import checklist, field, number_text, optional_number, text_input
from dashboard.widgets import card, grid
from twin import catalog
from twin.analysis.sizing.costs import HOURS_IN_MONTH
from twin.errors import InputError
from twin.schema import brief
from twin.specs.cluster import ClusterSpec
from twin.specs.prices import Prices

CUSTOM = "custom"
"""Hardware that is not in the catalog goes by this name."""
HARDWARE = [*catalog.entries("nodes"), CUSTOM]


class MonthlyPrice(NamedTuple):
    id: str
    label: str

    def read(self, values: FormValues) -> float | None:
        return optional_number(self.label, text_of(values, self.id))


DRAM = MonthlyPrice("price-dram", "Price of DRAM (a GB-month)")
STORAGE = MonthlyPrice("price-storage", "Price of storage (a TB-month)")
STORAGE_NIC = MonthlyPrice("price-nic", "Price of a storage NIC (a month)")
MONTHLY_PRICES = (DRAM, STORAGE, STORAGE_NIC)
PRICE_LABELS = {
    "offers": "Hardware and prices",
    "offers.gpu_hour": "The price of a GPU-hour",
    "offers.storage_nic_hour": STORAGE_NIC.label,
    "dram_gb_month": DRAM.label,
    "storage_tb_month": STORAGE.label,
}
PRICES = FormPart(
    ["offered", *(f"price-{name}" for name in HARDWARE), *(price.id for price in MONTHLY_PRICES)]
)


def prices_card(values: FormValues, *, keeps_own_hardware: bool) -> html.Section:
    """Return the card. Unless it `keeps_own_hardware`, any ticked hardware replaces the starting point's."""
    ticks = checklist("offered", list(catalog.entries("nodes")), values.get("offered", []))
    if keeps_own_hardware:
        offered = field("Other hardware to try", ticks)
    else:
        offered = field("Hardware to try", ticks, "If you tick none, it tries the starting point's.")
    gpu_prices = []
    for name in HARDWARE:
        price = field(_gpu_price_label(name), text_input(f"price-{name}", values.get(f"price-{name}")))
        gpu_prices.append(html.Div(price, id=f"price-{name}-field", hidden=True))
    monthly_prices = [
        field(price.label, text_input(price.id, values.get(price.id), placeholder="not counted"))
        for price in MONTHLY_PRICES
    ]
    return card(
        "Hardware and prices",
        offered,
        grid(*gpu_prices, kind="thirds"),
        grid(*monthly_prices, kind="thirds"),
        dcc.Store(id="keeps-own-hardware", data=keeps_own_hardware),
        note="Use any one currency. With no prices, costs are compared in GPUs.",
    )


def price_keys(values: FormValues, cluster: ClusterSpec, *, keeps_own_hardware: bool) -> dict[str, Any]:
    """Return the keys of a `Prices`. Only the price fields that are shown count."""
    own = {pool.hardware.preset or CUSTOM: brief(pool.hardware) for pool in reversed(cluster.pools.values())}
    names = _priced_hardware(list(own), values["offered"], keeps_own_hardware)
    gpu_hours = {
        name: optional_number(_gpu_price_label(name), text_of(values, f"price-{name}")) for name in names
    }
    unpriced = [name for name, price in gpu_hours.items() if price is None]
    if 0 < len(unpriced) < len(names):
        raise InputError(f"{_gpu_price_label(unpriced[0])} is empty; give every GPU a price, or none")
    nic_hour = (STORAGE_NIC.read(values) or 0) / HOURS_IN_MONTH
    offers = [
        {"hardware": own.get(name, name), "gpu_hour": gpu_hours[name], "storage_nic_hour": nic_hour}
        for name in names
    ]
    says_nothing = unpriced and not values["offered"] and not nic_hour
    return {
        "offers": [] if says_nothing else offers,
        "dram_gb_month": DRAM.read(values),
        "storage_tb_month": STORAGE.read(values),
    }


def price_values(prices: Prices) -> FormValues:
    """Return the card's values for the prices of an earlier request."""
    gpu_hours = {offer.hardware.preset or CUSTOM: offer.gpu_hour for offer in prices.offers}
    nic_hour = max((offer.storage_nic_hour for offer in prices.offers), default=0)
    return {f"price-{name}": number_text(price) for name, price in gpu_hours.items()} | {
        "offered": [name for name in gpu_hours if name != CUSTOM],
        DRAM.id: number_text(prices.dram_gb_month),
        STORAGE.id: number_text(prices.storage_tb_month),
        STORAGE_NIC.id: number_text(nic_hour * HOURS_IN_MONTH or None),
    }


@callback(
    output={name: Output(f"price-{name}-field", "hidden") for name in HARDWARE},
    inputs={
        "ticked": Input("offered", "value"),
        "own": Input("own-hardware", "data"),
        "keeps_own_hardware": State("keeps-own-hardware", "data"),
    },
)
def hide_unused_prices(ticked: list[str], own: list[str | None] | None, keeps_own_hardware: bool) -> Any:
    shown = _priced_hardware([name or CUSTOM for name in own or []], ticked, keeps_own_hardware)
    return {name: name not in shown for name in HARDWARE}


def _priced_hardware(own: list[str], ticked: list[str], keeps_own_hardware: bool) -> list[str]:
    if ticked and not keeps_own_hardware:
        return ticked
    return list(dict.fromkeys(own + ticked))


def _gpu_price_label(name: str) -> str:
    return f"Price of a GPU-hour, {'your own nodes' if name == CUSTOM else name}"
