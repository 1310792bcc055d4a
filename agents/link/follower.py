"""Follows the topology and the plans that the control plane sends."""

from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Commands, NewPlan, NewTopology, Peers
from twin.specs.plan import Plan

Update = NewTopology | NewPlan | Commands | Peers


class Follower:
    """Holds the latest topology and plan, and keeps them while the control plane is away.

    Set `Uplink.follower` to one. An agent that must act on a change overrides the `on_` methods. The uplink
    calls them on its event loop, so they must not block. The control plane sends everything again after each
    reconnection, so they must also tolerate a repeat.
    """

    def __init__(self) -> None:
        self.definition: ClusterDefinition | None = None
        self.plan: Plan | None = None

    def receive(self, update: Update) -> None:
        if isinstance(update, NewTopology):
            previous = self.definition
            self.definition = update.definition
            self.on_topology(update.definition, previous)
        elif isinstance(update, NewPlan):
            self.plan = update.plan
            self.on_plan(update.plan)
        elif isinstance(update, Peers):
            self.on_peers(update)
        else:
            self.on_commands(update)

    def on_topology(self, definition: ClusterDefinition, previous: ClusterDefinition | None) -> None:
        """Act on a topology. The first plan may not have arrived yet."""

    def on_plan(self, plan: Plan) -> None:
        """Act on a plan. When this returns, the uplink tells the control plane that the plan is followed."""

    def on_peers(self, peers: Peers) -> None:
        """Act on the load of the cluster's other gateways. Only a gateway is sent it."""

    def on_commands(self, commands: Commands) -> None:
        """Act on the faults that are in force. Only a twin agent is sent them."""
