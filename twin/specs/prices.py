"""The user's prices, all in any one currency. A price that is not given is unknown, and is never guessed."""

from typing import Self

from pydantic import Field, model_validator

from twin.schema import NonNegative, Positive, Spec
from twin.specs.hardware import Hardware


class HardwareOffer(Spec):
    hardware: Hardware
    gpu_hour: Positive | None = Field(
        None, description="One GPU costs this much an hour, in any one currency."
    )
    storage_nic_hour: NonNegative = Field(0, description="One storage NIC costs this much an hour.")

    def is_for(self, hardware: Hardware) -> bool:
        """Return whether this is the offer of that kind of node, whatever its DRAM and its NICs."""
        if hardware.preset and self.hardware.preset:
            return hardware.preset == self.hardware.preset
        return (hardware.gpu, hardware.gpus) == (self.hardware.gpu, self.hardware.gpus)


class Prices(Spec):
    offers: tuple[HardwareOffer, ...] = Field((), max_length=8)
    dram_gb_month: NonNegative | None = Field(
        None, description="A GB of DRAM, for the prefix cache or a buffer, costs this much a month."
    )
    storage_tb_month: NonNegative | None = Field(
        None, description="A TB of the shared store costs this much a month."
    )

    @property
    def are_given(self) -> bool:
        return any(offer.gpu_hour for offer in self.offers)

    def offer_for(self, hardware: Hardware) -> HardwareOffer | None:
        return next((offer for offer in self.offers if offer.is_for(hardware)), None)

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        if len({offer.gpu_hour is None for offer in self.offers}) > 1:
            raise ValueError("give a price for every kind of hardware, or for none")
        others = [self.dram_gb_month, self.storage_tb_month, *(each.storage_nic_hour for each in self.offers)]
        if any(others) and not self.are_given:
            raise ValueError("a price for DRAM, storage or NICs needs the price of a GPU-hour beside it")
        return self
