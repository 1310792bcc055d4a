from dashboard.panels import MOST_ROWS, panels
from twin.specs.workload import Slo


def test_a_large_fleet_s_table_is_cut_short_but_keeps_the_nodes_in_trouble(operator, clock, agent):
    for number in range(MOST_ROWS + 2):
        agent(f"a{number}").report(clock.now - 2)
    agent("z").report(clock.now - 60)
    clock.tick(0)
    _, body = panels(operator.get("clusters/c/status"), Slo())["nodes"].children
    first, *_, note = body.children
    assert (first.children[0].children, first.children[-1].children) == ("z", "stale")
    assert note.children.children == "and 3 more, in the API"
