"""A client of Prometheus's query API, which is all that this source ever calls."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from agents.collectors.series import BLANK
from agents.prometheus.access import Access
from agents.prometheus.scrape_log import Points, ScrapeLog, SeriesKey
from twin.errors import InputError
from twin.io.http import FetchError, HttpClient, StatusError, UntrustedError, require_http_url
from twin.units import MIB

TIMEOUT_S = 30
MAX_ANSWER_BYTES = 256 * MIB
INSTANCES_PER_QUERY = 100
"""This keeps the answers about a large fleet within the limits of size, ours and Prometheus's."""
_FORM = "application/x-www-form-urlencoded"
_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\]|\\.)*"|'([^'\\]|\\.)*')\s*"""
_UNQUOTED_VALUE = re.compile(r"(?P<operator>=~|!~|!=|=)(?P<value>[^,]*)")


class TargetKey(NamedTuple):
    job: str
    instance: str

    @classmethod
    def of(cls, labels: dict[str, str]) -> Self:
        return cls(labels.get("job", ""), labels.get("instance", ""))


class Selection(NamedTuple):
    """A selection is the series that have one of these plain names, and labels that the matchers accept."""

    names: Collection[str]
    matchers: str

    def promql(self, *more_matchers: str) -> str:
        name_pattern = "|".join(sorted(self.names)).replace("_", "[_:]")
        matchers = [f'__name__=~"(ray_)?({name_pattern})"', self.matchers, *more_matchers]
        return f"{{{','.join(matchers)}}}"


class PrometheusUnavailable(InputError):
    """Trying again may help."""


def parse_selector(selector: str) -> str:
    """Return the matchers of a selector such as `{role="prefill"}`. Its braces and quotes may be missing."""
    text = selector.strip().removeprefix("{").removesuffix("}")
    if not re.search("[\"']", text):  # A shell has eaten the quotes.
        text = _UNQUOTED_VALUE.sub(lambda match: match["operator"] + json.dumps(match["value"].strip()), text)
    if not re.fullmatch(f"{_MATCHER}(,{_MATCHER})*", text):
        raise InputError(f'{selector!r:.100} is not a label selector such as role="prefill",job=~"vllm.*"')
    return text


class PrometheusClient:
    def __init__(self, url: str, token: str = "", access: Access | None = None) -> None:
        self.url = require_http_url(url).rstrip("/")
        self._access = access or Access()
        self._http = HttpClient(
            TIMEOUT_S, MAX_ANSWER_BYTES, token=token, headers=self._access.headers, tls=self._access.tls
        )

    def now(self) -> float:
        _, value = self._query("time()")
        return float(value)

    def targets(self, selection: Selection, at: float, window_s: int | None = None) -> set[TargetKey]:
        """Return the targets that have selected series in the window that ends at `at`.

        With no window, return those whose series Prometheus takes to be current.
        """
        series = selection.promql()
        if window_s:
            series = f"last_over_time({series}[{window_s}s])"
        results = self._query(f"count by (job, instance) ({series})", at)
        return {TargetKey.of(result["metric"]) for result in results}

    def logs(
        self, selection: Selection, targets: Collection[TargetKey], at: float, window_s: int
    ) -> dict[TargetKey, ScrapeLog]:
        """Return the log of each of these targets that has scrapes in the window that ends at `at`."""
        by_target = defaultdict[TargetKey, dict[SeriesKey, Points]](dict)
        for matcher in _instance_matchers(targets):
            for result in self._query(f"{selection.promql(matcher)}[{window_s}s]", at):
                name = result["metric"].pop("__name__")
                key = TargetKey.of(result["metric"])
                points = _valid_points(result.get("values", []))
                if key in targets and points.times:
                    by_target[key][SeriesKey(name, frozenset(result["metric"].items()))] = points
        return {key: ScrapeLog(series) for key, series in by_target.items()}

    def up(self, targets: Collection[TargetKey], at: float) -> dict[TargetKey, bool]:
        """Return whether each target answers. One that Prometheus no longer tries to scrape is left out."""
        is_up = {}
        for matcher in _instance_matchers(targets):
            for result in self._query(f"up{{{matcher}}}", at):
                _, value = result["value"]
                is_up[TargetKey.of(result["metric"])] = value == "1"
        return is_up

    def _query(self, query: str, at: float | None = None) -> Any:
        form = {"query": query}
        if at:
            form["time"] = f"{at:.3f}"
        try:
            answer = self._http.fetch("POST", f"{self.url}/api/v1/query", urlencode(form).encode(), _FORM)
            return json.loads(answer)["data"]["result"]
        except StatusError as error:
            raise self._refusal(error) from None
        except UntrustedError as error:
            raise InputError(
                f"the certificate of {self.url} is not trusted ({error.reason}); "
                "give its CA with --ca-file, and use a host name that the certificate lists"
            ) from None
        except FetchError as error:
            raise PrometheusUnavailable(f"cannot reach {self.url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise PrometheusUnavailable(f"{self.url} does not answer as a Prometheus does") from None

    def _refusal(self, error: StatusError) -> InputError:
        body = self._access.without_secrets(error.body.decode(errors="replace"))
        message = f"{self.url} answers {error.status}: {' '.join(body.split()) or error.reason:.300}"
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or error.status == HTTPStatus.TOO_MANY_REQUESTS:
            return PrometheusUnavailable(message)
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return InputError(f"{message}; {self._access.advice()}")
        if error.status == HTTPStatus.NOT_FOUND:
            return InputError(
                f"{message}; give the address that comes before /api/v1/query, "
                "which for Mimir ends in /prometheus"
            )
        return InputError(message)


def _instance_matchers(targets: Collection[TargetKey]) -> Iterator[str]:
    """Yield matchers that between them match the targets' instances."""
    patterns = sorted({re.escape(target.instance) for target in targets})
    for start in range(0, len(patterns), INSTANCES_PER_QUERY):
        pattern = "|".join(patterns[start : start + INSTANCES_PER_QUERY])
        yield f"instance=~{json.dumps(pattern)}"


def _valid_points(pairs: list[tuple[float, str]]) -> Points:
    points = Points([], [])
    for at, text in pairs:
        value = float(text)
        if 0 <= value < BLANK:
            points.times.append(at)
            points.values.append(value)
    return points
