"""A client of Prometheus's query API, which is all that this source ever calls."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from agents.collectors.series import Scrape, Series
from agents.prometheus.access import Access
from twin.errors import InputError
from twin.io.http import MIB, FetchError, HttpClient, StatusError, UntrustedError, require_http_url

TIMEOUT_S = 30
MAX_ANSWER_BYTES = 256 * MIB
_FORM = "application/x-www-form-urlencoded"
_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\]|\\.)*"|'([^'\\]|\\.)*')\s*"""
_UNQUOTED_VALUE = re.compile(r"(?P<operator>=~|!~|!=|=)(?P<value>[^,]*)")


class TargetKey(NamedTuple):
    job: str
    instance: str

    @classmethod
    def of(cls, labels: dict[str, str]) -> Self:
        return cls(labels.get("job", ""), labels.get("instance", ""))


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

    def scrapes(
        self, names: Collection[str], selector: str, at: float, window_s: int
    ) -> dict[TargetKey, list[Scrape]]:
        """Return each target's scrapes in the window that ends at `at`, oldest first."""
        name_pattern = "|".join(sorted(names)).replace("_", "[_:]")
        query = f'{{__name__=~"(ray_)?({name_pattern})",{selector}}}[{window_s}s]'
        by_target = defaultdict[TargetKey, dict[float, list[Series]]](lambda: defaultdict(list))
        for result in self._query(query, at):
            name = result["metric"].pop("__name__")
            labels = frozenset(result["metric"].items())
            key = TargetKey.of(result["metric"])
            for scraped_at, value in result.get("values", ()):
                by_target[key][scraped_at].append(Series(name, labels, float(value)))
        return {
            key: [Scrape(scraped_at, by_time[scraped_at]) for scraped_at in sorted(by_time)]
            for key, by_time in by_target.items()
        }

    def up(self, targets: Collection[TargetKey], at: float) -> dict[TargetKey, bool]:
        """Return whether each target answers. One that Prometheus no longer tries to scrape is left out."""
        instance_pattern = json.dumps("|".join(re.escape(target.instance) for target in targets))
        is_up = {}
        for result in self._query(f"up{{instance=~{instance_pattern}}}", at):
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
