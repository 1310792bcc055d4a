"""Estimates a text's tokens by counting the boundaries at which byte-pair tokenizers split."""

import string
from collections.abc import Iterable
from operator import mul
from typing import NamedTuple

SAMPLE_BYTES = 2048
WINDOW_BYTES = 256
"""A longer text is judged by a sample, which is made of evenly spaced windows of this length."""


def _classes(**members: Iterable[int]) -> bytes:
    """Return a table for `bytes.translate` that turns each byte into its class's letter, or else a dash."""
    table = bytearray(b"-" * 256)
    for letter, byte_values in members.items():
        for value in byte_values:
            table[value] = ord(letter)
    return bytes(table)


_KINDS = _classes(
    a=string.ascii_lowercase.encode(),
    A=string.ascii_uppercase.encode(),
    d=string.digits.encode(),
    p=string.punctuation.encode(),
    s=b" \t",
    n=b"\n",
    u=range(0xC0, 0xE0),  # In UTF-8, these bytes begin a character of two bytes.
    w=range(0xE0, 0x100),
)
_LETTERS = _classes(a=string.ascii_letters.encode())
_DIGITS = _classes(d=string.digits.encode())
_PUNCTUATION = _classes(p=string.punctuation.encode())
_SPACES = _classes(s=b" \t", n=b"\n")


class Ingredients(NamedTuple):
    """Tokenizers differ in each of these separately. Each has a text in `samples/` that is rich in it."""

    words: float
    joins: float
    """A word follows punctuation directly, as in a path. Larger vocabularies make one token of the two."""
    layout: float
    numbers: float
    digits: float
    """These digits follow another. Some tokenizers make a token of each, and others of up to three."""
    alphabets: float
    """These are the scripts with two bytes a character, such as Cyrillic."""
    ideographs: float


UNSCALED = Ingredients(1, 1, 1, 1, 1, 1, 1)


def ingredients_of(text: bytes) -> Ingredients:
    """Return the tokens that each ingredient adds, with Llama 3's tokenizer.

    The weights come from a fit to code, prose, JSON, logs and listings. `calibration` scales them.
    """
    sample = b"\0" + text  # With this, a word at the very start has a boundary too.
    kinds = sample.translate(_KINDS)
    letters = sample.translate(_LETTERS)
    word_starts = letters.count(b"-a")
    long_word_parts = letters.count(b"aaaaa")
    case_changes = kinds.count(b"aA")
    gibberish = kinds.count(b"dA")
    punctuation_runs = sample.translate(_PUNCTUATION).count(b"-p")
    spaced_punctuation = kinds.count(b"sp")
    long_punctuation = kinds.count(b"ppp")
    indents = sample.translate(_SPACES).count(b"ss-")
    numbers = sample.translate(_DIGITS).count(b"-d")
    spaced_numbers = kinds.count(b"sd")
    further_digits = kinds.count(b"d") - numbers
    punctuation = 0.42 * punctuation_runs + 0.53 * spaced_punctuation + 0.66 * long_punctuation
    return Ingredients(
        words=0.96 * word_starts + 0.36 * long_word_parts + 0.5 * case_changes + 3.8 * gibberish,
        joins=0.1 * kinds.count(b"pa"),
        layout=punctuation + 0.57 * kinds.count(b"n") + 0.53 * indents,
        numbers=1.3 * numbers + 1.0 * spaced_numbers,
        digits=0.2 * further_digits,
        alphabets=0.36 * kinds.count(b"u"),
        ideographs=0.71 * kinds.count(b"w"),
    )


def text_tokens(text: bytes, scales: Ingredients, sample_bytes: int = SAMPLE_BYTES) -> float:
    sample = text if len(text) <= sample_bytes else _sample_of(text, sample_bytes // WINDOW_BYTES)
    tokens: float = sum(map(mul, ingredients_of(sample), scales))
    return tokens * len(text) / max(1, len(sample))


def _sample_of(text: bytes, windows: int) -> bytes:
    starts = [number * len(text) // windows for number in range(windows)]
    return b"".join([text[start : start + WINDOW_BYTES] for start in starts])
