"""OpenAI's /v1/completions, with the echo of the prompt and log-probabilities."""

from aiohttp import web

from agents.emulator.answer import Piece
from agents.emulator.apis.choices import ChoicesApi, check_vllm_options, sglang_request_id, vllm_request_id
from agents.emulator.apis.errors import sglang_error, vllm_error
from agents.emulator.logprobs import ScoredToken, score_answer, score_prompt, vllm_prompt_logprobs
from agents.emulator.refusal import RefusalError
from agents.emulator.request import Completion, Json, output_tokens_of, priority_of, samples_of
from agents.emulator.tokens import text_of

FINISH_REASON = "length"


class Completions(ChoicesApi):
    whole_object = "text_completion"
    chunk_object = "text_completion"

    def parse(self, request: web.Request, body: Json) -> Completion:
        return Completion(
            body=body,
            request_id=self.request_id(request, body),
            prompts=_prompts_of(body),
            output_tokens=self.output_tokens(body),
            samples=samples_of(body),
            given_priority=priority_of(body),
        )

    def output_tokens(self, body: Json) -> int:
        return output_tokens_of(body.get("max_tokens"), body.get("min_tokens"))

    def whole_choice(self, completion: Completion, prompt: bytes, text: str) -> Json:
        answer = Piece(text, range(completion.output_tokens))
        return {"finish_reason": FINISH_REASON} | self.content(completion, prompt, answer)

    def streamed_choices(self, completion: Completion, prompt: bytes, piece: Piece) -> list[Json]:
        is_last = piece.tokens.stop == completion.output_tokens
        finish_reason = FINISH_REASON if is_last else None
        return [{"finish_reason": finish_reason} | self.content(completion, prompt, piece)]

    def content(self, completion: Completion, prompt: bytes, piece: Piece) -> Json:
        """Return the text and log-probabilities of a piece. The echo of the prompt comes with the first."""
        echo = prompt.decode(errors="replace") if completion.body.get("echo") else ""
        content: Json = {"text": echo + piece.text if piece.is_first else piece.text, "logprobs": None}
        if completion.body.get("logprobs") is not None:
            scored = score_answer(prompt, piece.tokens, first_offset=len(echo))
            if echo and piece.is_first and completion.wants_prompt_logprobs and completion.computed_prompt:
                scored = score_prompt(prompt) + scored
            content["logprobs"] = self.logprobs(scored)
        return content

    def logprobs(self, scored: list[ScoredToken]) -> Json:
        return {
            "text_offset": [token.offset for token in scored],
            "token_logprobs": [token.logprob for token in scored],
            "tokens": [token.text for token in scored],
            "top_logprobs": [_top_logprobs(token) for token in scored],
        }


class VllmCompletions(Completions):
    def request_id(self, request: web.Request, body: Json) -> str:
        return vllm_request_id("cmpl", request, body)

    def parse(self, request: web.Request, body: Json) -> Completion:
        check_vllm_options(body)
        completion = super().parse(request, body)
        echoes_logprobs = bool(body.get("echo")) and body.get("logprobs") is not None
        completion.wants_prompt_logprobs = echoes_logprobs or body.get("prompt_logprobs") is not None
        return completion

    def output_tokens(self, body: Json) -> int:
        """Return the tokens to generate. For an echo alone, vLLM generates one and does not show it."""
        return 1 if _is_echo_alone(body) else super().output_tokens(body)

    def whole_choice(self, completion: Completion, prompt: bytes, text: str) -> Json:
        choice = super().whole_choice(completion, prompt, text)
        choice["prompt_logprobs"] = vllm_prompt_logprobs(prompt) if completion.wants_prompt_logprobs else None
        return choice

    def content(self, completion: Completion, prompt: bytes, piece: Piece) -> Json:
        if _is_echo_alone(completion.body):
            piece = Piece("", range(0))
        return super().content(completion, prompt, piece)

    def error_response(self, refusal: RefusalError) -> web.Response:
        return vllm_error(refusal)


class SglangCompletions(Completions):
    def request_id(self, request: web.Request, body: Json) -> str:
        return sglang_request_id(body)

    def parse(self, request: web.Request, body: Json) -> Completion:
        completion = super().parse(request, body)
        # Unlike vLLM, SGLang does not score the prompt if `logprobs` is 0.
        completion.wants_prompt_logprobs = bool(body.get("echo") and body.get("logprobs"))
        return completion

    def logprobs(self, scored: list[ScoredToken]) -> Json:
        """Return the log-probabilities. SGLang does not work out where in the text a token is."""
        return super().logprobs(scored) | {"text_offset": [-1] * len(scored)}

    def error_response(self, refusal: RefusalError) -> web.Response:
        return sglang_error(refusal)


def _prompts_of(body: Json) -> list[bytes]:
    prompt = body["prompt"]
    is_batch = isinstance(prompt, list) and not isinstance(prompt[0], int)
    prompts = [text_of(each) for each in prompt] if is_batch else [text_of(prompt)]
    if not all(prompts):
        raise RefusalError("a prompt is empty")
    return prompts


def _is_echo_alone(body: Json) -> bool:
    return bool(body.get("echo")) and body.get("max_tokens") == 0


def _top_logprobs(token: ScoredToken) -> Json | None:
    return None if token.logprob is None else {token.text: token.logprob}
