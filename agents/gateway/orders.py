"""The last topology and plan, which outlive both the control plane and this process."""

import logging
from pathlib import Path

from pydantic import ValidationError

from agents.gateway.errors import Rejection
from agents.gateway.serving_cluster import ServingCluster
from twin.errors import InputError, explain
from twin.schema import MAYBE_NEWER
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Commands, NewPlan, NewTopology
from twin.specs.plan import Plan
from twin.specs.sample import Message

log = logging.getLogger(__name__)


class Saved(Message):
    version: int = 1
    definition: ClusterDefinition
    plan: Plan


class Orders:
    def __init__(self, cluster: str, path: Path) -> None:
        self._path = path
        self.pool: ServingCluster | None = None
        self.problem: str | None = "the control plane has not yet sent a topology and a plan"
        self._definition: ClusterDefinition | None = None
        self._plan: Plan | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            saved = (
                Saved.model_validate_json(path.read_bytes(), context=MAYBE_NEWER) if path.exists() else None
            )
        except (OSError, ValidationError) as error:
            why = explain(error) if isinstance(error, ValidationError) else error.strerror
            raise InputError(
                f"cannot use the state {path}: {why}; move it, or give another --state"
            ) from None
        if saved and saved.definition.name != cluster:
            raise InputError(
                f"the state {path} is of the cluster {saved.definition.name}; give another --state"
            )
        if saved:
            self._definition, self._plan = saved.definition, saved.plan
            self._apply()

    def current(self) -> ServingCluster:
        if self.pool is None:
            raise Rejection.saying(503, f"the gateway has no engines: {self.problem}")
        return self.pool

    def hear(self, message: NewTopology | NewPlan | Commands) -> None:
        if isinstance(message, NewTopology):
            self._definition = message.definition
        elif isinstance(message, NewPlan):
            self._plan = message.plan
        self._apply()
        if self.pool and self._plan:
            self._save(Saved(definition=self.pool.definition, plan=self._plan))

    def _apply(self) -> None:
        """A topology that cannot be served is reported, and the last one that could stays in force."""
        definition, plan = self._definition, self._plan
        if definition and not definition.cluster:
            self.problem = f"{definition.name} declares no model and sides"
        elif definition and plan:
            try:
                if self.pool is None:
                    self.pool = ServingCluster(definition, plan)
                elif definition is not self.pool.definition:
                    self.pool.redefine(definition)
                self.problem = None
            except InputError as error:
                self.problem = str(error)
                log.error("the new topology is not used: %s", error)
        if self.pool and plan:
            self.pool.follow(plan)

    def _save(self, saved: Saved) -> None:
        draft = self._path.with_name(self._path.name + ".new")
        try:
            draft.write_text(saved.model_dump_json(), encoding="utf-8")
            draft.replace(self._path)
        except OSError as error:
            log.error("cannot save the plan, so a restart will need the control plane: %s", error)
