"""The changes that a user makes to a scenario before it is validated: a trace, and settings.

Files, the API and the points of a sweep all go through here, so a setting means the same in each.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from twin import catalog
from twin.errors import InputError
from twin.schema import brief, merged, nested
from twin.specs.scenario import Scenario

ScenarioData = dict[str, Any]
"""This is a scenario as it is written, or a change to one, in which a dotted key has become mappings."""


def changes_of(settings: Mapping[str, Any]) -> list[ScenarioData]:
    return [nested(key, value) for key, value in settings.items()]


def with_preset_filled_in(data: ScenarioData) -> ScenarioData:
    """Return a scenario that starts from a built-in one, laid over that one's data."""
    own = {key: value for key, value in data.items() if key != "preset"}
    preset = data.get("preset")
    if not isinstance(preset, str):
        return own if preset is None else data
    base = catalog.entry("scenarios", preset)
    if _classes_in(own):
        base = base | {"workload": {}}
    return dict(merged(base, own))


def changed(
    data: ScenarioData, changes: Sequence[ScenarioData], trace: str | None = None, keeps_pace: bool = False
) -> ScenarioData:
    """Return the scenario with the trace and the changes.

    The trace replaces the workload, and the changes apply to that. A workload with classes keeps them
    all, and the trace goes to the one class that plays a trace. With `keeps_pace`, a workload that already
    plays a trace keeps its other keys. One that plays it at a set request rate always does.
    """
    if trace is None:
        for change in sorted(changes, key=_depth):
            data = _with_change(data, change)
        return data
    without_trace = changed(data, changes)
    if _classes_in(without_trace):
        if any(map(_sets_a_classes_trace, changes)):
            raise InputError("both a trace and a setting of a class's trace are given; give only one of them")
        return _with_trace_in_its_class(without_trace, trace)
    workload = data.get("workload")
    kept = {}
    if (
        isinstance(workload, dict)
        and workload.get("trace")
        and (keeps_pace or workload.get("requests_per_s"))
    ):
        kept = workload
    return changed(data | {"workload": kept | {"trace": trace}}, changes)


def as_given(scenario: Scenario) -> ScenarioData:
    """Return the scenario as JSON. If it named no policy preset, it still names none, whatever is changed."""
    data: ScenarioData = brief(scenario)
    policy = scenario.policy
    if "policy" not in scenario.model_fields_set:
        data.pop("policy", None)
    elif "preset" not in policy.model_fields_set:
        data["policy"] = policy.model_dump(mode="json", exclude_unset=True)
    return data


def _depth(change: ScenarioData) -> int:
    """Return how deep a change lies. One that replaces a whole part must come before those inside it."""
    if _classes_in(change):
        return 0
    depth = 0
    value: Any = change
    while isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
        depth += 1
    return depth


def _with_change(data: ScenarioData, change: ScenarioData) -> ScenarioData:
    """Lay the change over the data. A cluster's name, or a list of classes, replaces what was there."""
    cluster = change.get("cluster")
    if isinstance(cluster, str):
        return data | {"cluster": catalog.entry("scenarios", cluster)["cluster"]}
    if _classes_in(change):
        # Classes stand in place of a workload's own keys, which would be refused beside them.
        return data | {"workload": change["workload"]}
    workload = change.get("workload")
    if isinstance(workload, dict) and str(workload.get("classes", "")).lower() == "none":
        change = change | {"workload": workload | {"classes": []}}
    return dict(merged(data, change))


def _classes_in(data: ScenarioData) -> list[Any]:
    """Return the classes that are listed. Validation reports a workload of another form later."""
    workload = data.get("workload")
    classes = workload.get("classes") if isinstance(workload, dict) else None
    return classes if isinstance(classes, list) else []


def _sets_a_classes_trace(change: ScenarioData) -> bool:
    workload = change.get("workload")
    by_name = workload.get("classes") if isinstance(workload, dict) else None
    if not isinstance(by_name, dict):
        return False
    return any(isinstance(each, dict) and each.get("trace") for each in by_name.values())


def _with_trace_in_its_class(data: ScenarioData, trace: str) -> ScenarioData:
    classes = _classes_in(data)
    players = [each for each in classes if isinstance(each, dict) and each.get("trace") is not None]
    if not players:
        raise InputError(
            "the trace has no place, since none of the workload's classes plays one; write one class with "
            "the key `trace` in place of a preset, or set workload.classes=none to play the trace alone"
        )
    if len(players) > 1:
        names = " and ".join(str(each.get("name")) for each in players)
        raise InputError(
            f"the classes {names:.200} each play a trace, so it is not clear which this one replaces; "
            "leave one of them, or on the command line give --set workload.classes.NAME.trace=FILE instead"
        )
    [player] = players
    filled = [each | {"trace": trace} if each is player else each for each in classes]
    return data | {"workload": data["workload"] | {"classes": filled}}
