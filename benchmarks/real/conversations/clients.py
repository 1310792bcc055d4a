"""The `openai` and `anthropic` clients, pointed at a gateway or an engine."""

from typing import Any

import anthropic
import openai

from benchmarks.real.engine import REQUEST_TIMEOUT_S


class Clients:
    """These are the official clients of one server. They never retry, which would hide a failure."""

    def __init__(self, url: str, key: str = "none") -> None:
        options: dict[str, Any] = {"api_key": key, "max_retries": 0, "timeout": REQUEST_TIMEOUT_S}
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **options
        )
        self.anthropic = anthropic.Anthropic(
            base_url=url, http_client=anthropic.DefaultHttpxClient(trust_env=False), **options
        )
