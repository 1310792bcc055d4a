"""A run can end with no error and yet say nothing about its cluster's speed."""

from twin.analysis.whatif import RunOutcome


def refusal_in(outcome: RunOutcome) -> str | None:
    """Return why the run was refused, or why all of its requests were. It is None if the run has figures."""
    requests = outcome.result.requests if outcome.result else None
    if requests and requests.rejected_because and requests.rejected == requests.submitted:
        return f"every request was rejected: {'; '.join(requests.rejected_because)}"
    return outcome.refused
