"""The emulated tokenizer takes every four bytes of text as one token, whose id is those bytes as a number."""

TOKEN_BYTES = 4


def count_tokens(text: bytes) -> int:
    return max(1, len(text) // TOKEN_BYTES)


def split_tokens(text: bytes) -> list[bytes]:
    """Return each token's text. The last token also takes the bytes that are left over."""
    last_start = (count_tokens(text) - 1) * TOKEN_BYTES
    tokens = [text[start : start + TOKEN_BYTES] for start in range(0, last_start, TOKEN_BYTES)]
    return [*tokens, text[last_start:]]


def token_id(token: bytes) -> int:
    return int.from_bytes(token[:TOKEN_BYTES])


def token_ids(text: bytes) -> list[int]:
    return [token_id(token) for token in split_tokens(text)] if text else []


def text_of(prompt: str | list[int]) -> bytes:
    """Return the text of a prompt that is given as a string or as token ids."""
    if isinstance(prompt, str):
        return prompt.encode()
    return b"".join((each % 256**TOKEN_BYTES).to_bytes(TOKEN_BYTES) for each in prompt)
