"""Prometheus's query API, which is all that this source ever calls."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any
from urllib.parse import urlencode

from agents.collectors.series import Scrape, Series
from twin.errors import InputError
from twin.io.http import MIB, FetchError, HttpClient, StatusError, require_http_url

TIMEOUT_S = 30
MAX_ANSWER_BYTES = 256 * MIB
FORM = "application/x-www-form-urlencoded"
_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\]|\\.)*"|'([^'\\]|\\.)*')\s*"""

TargetKey = tuple[str, str]
"""Job and instance."""


class Unavailable(InputError):
    """Trying again may help."""


def matchers(selector: str) -> str:
    """`role="prefill"`, with or without braces. Quotes that a shell has eaten are put back."""
    text = selector.strip().removeprefix("{").removesuffix("}")
    if not re.search("[\"']", text):
        text = re.sub(r"(=~|!~|!=|=)([^,]*)", lambda found: found[1] + json.dumps(found[2].strip()), text)
    if not re.fullmatch(f"{_MATCHER}(,{_MATCHER})*", text):
        raise InputError(
            f"""{selector!r:.100} is not a label selector such as role="prefill",job=~"vllm.*" """.strip()
        )
    return text


class Prometheus:
    def __init__(self, url: str, token: str = "") -> None:
        self.url = require_http_url(url).rstrip("/")
        self._http = HttpClient(TIMEOUT_S, MAX_ANSWER_BYTES, token=token)

    def now(self) -> float:
        return float(self._query("time()")[1])

    def scrapes(
        self, names: Collection[str], selector: str, at: float, window_s: int
    ) -> dict[TargetKey, list[Scrape]]:
        """Each target's scrapes in the window, oldest first, at the times when they were made."""
        pattern = "|".join(sorted(names)).replace("_", "[_:]")
        found = defaultdict[TargetKey, dict[float, list[Series]]](lambda: defaultdict(list))
        for each in self._query(f'{{__name__=~"{pattern}",{selector}}}[{window_s}s]', at):
            name, labels = each["metric"].pop("__name__"), frozenset(each["metric"].items())
            for moment, value in each.get("values", ()):
                found[_key(each)][moment].append(Series(name, labels, float(value)))
        return {key: [Scrape(*both) for both in sorted(by_time.items())] for key, by_time in found.items()}

    def listed(self, targets: Collection[TargetKey], at: float) -> dict[TargetKey, bool]:
        """Those that it still tries to scrape, and whether each answers."""
        pattern = json.dumps("|".join(re.escape(instance) for _, instance in targets))
        return {_key(each): each["value"][1] == "1" for each in self._query(f"up{{instance=~{pattern}}}", at)}

    def _query(self, query: str, at: float | None = None) -> Any:
        form = urlencode({"query": query} | ({"time": f"{at:.3f}"} if at else {}))
        try:
            answer = self._http.fetch("POST", f"{self.url}/api/v1/query", form.encode(), FORM)
            return json.loads(answer)["data"]["result"]
        except StatusError as error:
            refusal = Unavailable if error.status >= 500 or error.status == 429 else InputError
            detail = error.body[:300].decode(errors="replace").strip()
            raise refusal(f"{self.url} answers {error.status}: {detail}") from None
        except FetchError as error:
            raise Unavailable(f"cannot reach {self.url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise Unavailable(f"{self.url} does not answer as a Prometheus does") from None


def _key(series: Any) -> TargetKey:
    return series["metric"].get("job", ""), series["metric"].get("instance", "")
