"""The gateway's clients. None retries, so every failure is seen."""

import asyncio
import random
import time
from http import HTTPStatus

import orjson
from aiohttp import ClientSession, ClientTimeout

from benchmarks.soaking.calls import NO_ANSWER
from benchmarks.soaking.record import ClientRequest, Record, RequestOutcome

CONVERSATIONS = 16
"""The prompts repeat, so that the gateway's index of prefixes, which may grow by design, is soon complete."""
PROMPT_WORDS = (1000, 2000, 4000)
OUTPUT_TOKENS = 24
THINK_S = 1
TIMEOUT = ClientTimeout(total=120)
_DONE = b"[DONE]"


class Client:
    def __init__(self, session: ClientSession, gateway_url: str, streams: bool, seed: int) -> None:
        self._session = session
        self._url = f"{gateway_url}/v1/completions"
        self._streams = streams
        self._chance = random.Random(seed)

    async def run(self, record: Record, stop: asyncio.Event) -> None:
        while not stop.is_set():
            began_at = time.time()
            outcome, detail = await self._ask()
            record.requests.append(ClientRequest(began_at, time.time(), outcome, detail))
            await asyncio.sleep(self._chance.uniform(0, 2 * THINK_S))

    async def _ask(self) -> tuple[RequestOutcome, str]:
        prompt = f"{self._chance.randrange(CONVERSATIONS)} " + "word " * self._chance.choice(PROMPT_WORDS)
        fields = {"prompt": prompt, "max_tokens": OUTPUT_TOKENS, "logprobs": 0, "stream": self._streams}
        has_begun = False
        try:
            async with self._session.post(self._url, json=fields, timeout=TIMEOUT) as reply:
                has_begun = self._streams and reply.ok
                body = await reply.read()
        except NO_ANSWER as error:
            return RequestOutcome.GARBLED if has_begun else RequestOutcome.FAILED, repr(error)
        return judge_answer(reply.status, body, self._streams)


def judge_answer(status: int, body: bytes, is_stream: bool) -> tuple[RequestOutcome, str]:
    """Return how the request ended, with words for any failure. The log-probabilities list the tokens."""
    if status != HTTPStatus.OK:
        return RequestOutcome.FAILED, f"{status} {body.decode():.300}"
    parts = [event.removeprefix(b"data: ") for event in body.strip().split(b"\n\n")] if is_stream else [body]
    replies = [orjson.loads(part) for part in parts if part != _DONE]
    tokens = sum(
        len(choice["logprobs"]["tokens"]) for reply in replies for choice in reply.get("choices", ())
    )
    if replies and "error" in replies[-1]:
        return RequestOutcome.CUT if tokens else RequestOutcome.FAILED, replies[-1]["error"]["message"]
    if tokens != OUTPUT_TOKENS:
        return RequestOutcome.GARBLED, f"{tokens} tokens in place of {OUTPUT_TOKENS}"
    if is_stream and parts[-1] != _DONE:
        return RequestOutcome.GARBLED, "the stream has no end"
    return RequestOutcome.SERVED, ""
