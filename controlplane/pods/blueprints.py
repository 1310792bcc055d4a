"""A pod says little of its model and its hardware. This module gathers the rest from whoever has said it.

A person's description comes first, then an agent's options, the pods' node selectors, and an assumption.
"""

from collections.abc import Sequence
from typing import Any

from controlplane.pods.record import PodRecord
from twin.control.adoption import Intent
from twin.control.pods import Blueprint
from twin.errors import InputError, validated
from twin.models.model import Model
from twin.schema import brief
from twin.specs.cluster import PoolSpec
from twin.specs.hardware import Hardware
from twin.specs.pods import Declared, PodInstance
from twin.specs.roles import DISAGGREGATED_ROLES

ASSUMED_HARDWARE = "hgx-h200"
NO_MODEL = "its model is not declared; give --model to the agent or the gateway, or name it in a manifest"


class BlueprintMaker:
    """Making a blueprint updates the record, and adds to its notes."""

    def __init__(
        self, intent: Intent, declared: Declared, pods: Sequence[PodInstance], record: PodRecord
    ) -> None:
        self._intent = intent
        self._pods = pods
        self._record = record
        self._given_model = declared.model
        self._given_hardware = declared.hardware

    def make(self, store_is_reported: bool) -> Blueprint:
        pools = {role: validated(PoolSpec, pool) for role, pool in self._record.pools.items()}
        settings = self._intent.cluster_keys()
        # The form for a new cluster asks for both a model and its hardware.
        hardware = validated(Hardware, self._intent.hardware) if self._intent.model else None
        if self._intent.cluster:
            described = Blueprint.of(self._intent.cluster)
            pools |= described.pools
            settings = dict(described.settings)
            hardware = described.hardware
        if hardware and hardware.preset != self._record.hardware:
            # A person has corrected the hardware, so no pool may come back with the one that was assumed.
            present = self._intent.cluster.pools if self._intent.cluster else {}
            pools = {
                role: pool for role, pool in pools.items() if role in present or not self._was_chosen(pool)
            }
        self._record.pools = {role: brief(pool) for role, pool in pools.items()}
        settings["model"] = self._model(settings.get("model"))
        settings["storage"] = self._storage(settings.get("storage"), store_is_reported)

        chosen = self._chosen_hardware(hardware)
        if hardware and chosen != hardware:
            pools = {
                role: pool.model_copy(update={"hardware": chosen, "kv_cache_tokens": None})
                if pool.hardware.preset == hardware.preset
                else pool
                for role, pool in pools.items()
            }
        return Blueprint(settings, chosen, pools)

    def _was_chosen(self, pool: PoolSpec) -> bool:
        return self._record.hardware is not None and pool.hardware.preset == self._record.hardware

    def _model(self, described: Any) -> Model:
        model = validated(Model, described) if described else None
        if self._given_model is None:
            if model is None:
                raise InputError(NO_MODEL)
            return model
        given = validated(Model, self._given_model, "--model")
        if model is None or brief(model) == self._record.model:
            self._record.model = brief(given)
            return given
        if model != given:
            self._record.notes.append("--model has no effect, because the description names another model.")
        return model

    def _storage(self, described: Any, store_is_reported: bool) -> Any:
        """The connector needs a store. Where no command tells, the rule is that of any undeclared cluster."""
        if self._pods and all(pod.connector for pod in self._pods):
            return {} if described in (None, "none") else described
        if described is not None:
            return described
        if not any(pod.may_use_a_store for pod in self._pods):
            return "none"
        is_disaggregated = any(pod.role in DISAGGREGATED_ROLES for pod in self._pods)
        return {} if is_disaggregated or store_is_reported else "none"

    def _chosen_hardware(self, present: Hardware | None) -> Hardware:
        given = self._given_hardware
        if present and (present.preset is None or present.preset != self._record.hardware):
            self._record.hardware = None
            if given and given != present.preset:
                self._record.notes.append(
                    "--hardware has no effect, because the description names other hardware."
                )
            return present
        selected = next((pod.hardware for pod in self._pods if pod.hardware), None)
        if given or selected or self._record.hardware is None:
            self._record.hardware_is_assumed = not (given or selected)
        # What an option or a selector has said stands while the agent or the pod that said it is away.
        name = given or selected or self._record.hardware or ASSUMED_HARDWARE
        if self._record.hardware_is_assumed:
            self._record.notes.append(
                f"The hardware is assumed to be {name}. Give --hardware, or correct it in the description."
            )
        self._record.hardware = name
        return present if present and present.preset == name else validated(Hardware, name, "--hardware")
