"""A plan's time goes into simulating requests, so its progress is shared out by how many each step has."""

from twin.analysis.planner.hardware_search import USUAL_CANDIDATES, HardwareSearch
from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.trial import SEARCH_REQUESTS, WHOLE_RUN_REQUESTS

USUAL_TRIALS = 4
"""A search for one candidate's capacity takes about this many runs."""
USUAL_ROWS = 5
"""About this many rows are shown for each kind of hardware, and each of them is simulated whole."""


def share_of_searches(searches: list[HardwareSearch], demand: Demand) -> float:
    """Return the share of a plan's time that its searches should take. The rows' own runs take the rest.

    A search runs a slice of a large design, but a row is run whole, so the rows weigh more in a larger plan.
    """
    searched = 0.0
    confirmed = 0.0
    for search in searches:
        rate = search.expected_requests_per_s
        requests = rate * demand.duration_s(rate) if rate else 0
        searched += USUAL_CANDIDATES * USUAL_TRIALS * min(requests, SEARCH_REQUESTS)
        confirmed += USUAL_ROWS * min(requests, WHOLE_RUN_REQUESTS)
    return searched / (searched + confirmed) if searched else 1
