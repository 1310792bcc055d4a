"""A guard judges whether a change of policy, and not something else, has made a cluster worse.

`readings` cuts telemetry into stretches, `trend` says where the cluster was heading before the change, and
`disturbances` finds what else has happened since. `findings` weighs those with the twin's forecast, and
`outcomes` decides when the watch may end.
"""

from twin.control.guards.metrics import SloMetrics, find_regression

__all__ = ["SloMetrics", "find_regression"]
