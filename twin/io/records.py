"""Reads users' tables and JSON lines one record at a time, as people and spreadsheets save them."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import IO, Any

import orjson

from twin.errors import InputError

TRACE_SUFFIXES = {".json", ".jsonl", ".csv", ".tsv", ".gz"}
"""In a folder, only files with these suffixes are read."""
MAX_COUNT = 100_000_000
MAX_NUMBER = 1e13
MAX_SHOWN_CHARS = 40
MAX_RECORD_CHARS = 128 * 2**20
MAX_TITLE_LINES = 20
"""A table's header must be among this many lines that are not blank."""
MAX_BLANK_LINES = 2**20
"""A spreadsheet has this many rows. A small gzip file could hold enough to take minutes to skip."""
GZIP_MAGIC = b"\x1f\x8b"
SEPARATORS = ",;\t|"

_COUNTING_CHUNK_BYTES = 2**20
_MAX_COUNT_DIGITS = len(str(MAX_COUNT))
_EMPTY = (None, "")
_GROUPED_THOUSANDS = re.compile(r"\d{1,3}([, '\u00a0\u202f]\d{3})+")
_GROUPED_MILLIONS = re.compile(r"\d{1,3}([,. '\u00a0\u202f])\d{3}(\1\d{3})+")
_FRACTION_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_LIST_ITEM = re.compile(r"[^\[\],|\s]+")
_WHOLE_NUMBER = re.compile(r"-?\d{1,40}")
_BLANK_ROW_CHARS = ",;\t \r\n"
_JSON_START = re.compile(r"\s*(\[\s*)?(\{|$)")
_UNFINISHED_JSON_ENDINGS = ("{", "[", ",")

RequiredColumns = Collection[str]

# One cell may list the block ids of a long prompt, which is more than the module's own limit of 128 KiB.
csv.field_size_limit(MAX_RECORD_CHARS)


class NoHeaderError(InputError):
    """A file has no JSON, and nothing like the header of a table that was asked for."""


@lru_cache(maxsize=1024)
def normalise_key(key: str) -> str:
    """Return the one form that `Request tokens`, `request_tokens` and `RequestTokens` all have."""
    return re.sub(r"[\W_]", "", key).lower()


@dataclass(slots=True)
class Record:
    """A record is one row of a table, or one JSON object. Its values are checked as they are taken.

    A bad value raises an InputError that names the place, the key and the mend. A method's `default` stands
    in for a value that is missing or empty. Without one, the value is required.
    """

    where: str
    """Messages give this as the record's place, such as `turns.csv, line 7`."""
    values: dict[str, Any]
    """The keys are normalised."""
    decimal_comma: bool = False
    """A comma in a number is a decimal point, as in a table whose separator is not a comma."""
    written_keys: tuple[str, ...] = ()
    """These are the keys as the file spells them."""

    @classmethod
    def from_json(cls, where: str, value: Any) -> "Record":
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected a JSON object, not {_shortened(value)}")
        values = {normalise_key(key): item for key, item in value.items()}
        return cls(where, values, written_keys=tuple(value))

    def has(self, key: str) -> bool:
        """Return whether the key has a value that is not empty."""
        return self.values.get(normalise_key(key)) not in _EMPTY

    def has_keys(self, keys: Iterable[str]) -> bool:
        """Return whether all of the keys are there, even with empty values."""
        return all(normalise_key(key) in self.values for key in keys)

    def is_true(self, key: str) -> bool:
        return self.text(key, default="").lower() == "true"

    def first_key(self, *keys: str) -> str:
        """Return the first of a value's several names that the record has, or else the first of all."""
        return next((key for key in keys if self.has(key)), keys[0])

    def error(self, key: str, problem: str) -> InputError:
        """Return an error that reads `PLACE: KEY is VALUE, PROBLEM`."""
        value = self.values.get(normalise_key(key))
        return InputError(f"{self.where}: {key} is {_shortened(value)}, {problem}")

    def value(self, key: str) -> Any:
        value = self.values.get(normalise_key(key))
        if value in _EMPTY:
            raise InputError(f"{self.where}: {key} is missing; fill it in")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        if default is not None and not self.has(key):
            return default
        return str(self.value(key))

    def items(self, key: str) -> list[Any]:
        value = self.value(key)
        if not isinstance(value, list):
            raise self.error(key, "but must be a list")
        return value

    def child(self, key: str) -> "Record":
        """Return the JSON object at the key, or an empty record if it is missing."""
        return Record.from_json(f"{self.where}, {key}", self.value(key) if self.has(key) else {})

    def children(self, key: str) -> list["Record"]:
        """Return the JSON objects in the list at the key, or none if it is missing."""
        items = enumerate(self.items(key) if self.has(key) else [], 1)
        return [Record.from_json(f"{self.where}, item {number} of {key}", item) for number, item in items]

    def whole_numbers(self, key: str) -> list[int]:
        """Return a list of whole numbers, which is empty if it is missing. A cell may hold `[1, 2]`."""
        if not self.has(key):
            return []
        value = self.value(key)
        if isinstance(value, str):
            items = _LIST_ITEM.findall(value)
            if all(map(_WHOLE_NUMBER.fullmatch, items)):
                return list(map(int, items))
        elif isinstance(value, list) and set(map(type, value)) <= {int}:
            return value
        raise self.error(key, "but must be a list of whole numbers, of at most 64 bits")

    def count(self, key: str, default: int | None = None) -> int:
        """Return a whole number, which may be written with thousands separators."""
        if default is not None and not self.has(key):
            return default
        value = self.value(key)
        if type(value) is int and 0 <= value <= MAX_COUNT:
            return value
        if isinstance(value, str) and value.isdecimal() and len(value) < _MAX_COUNT_DIGITS:
            return int(value)
        if isinstance(value, str) and not value.isdecimal():
            value = self._without_thousands_separators(key, value)
        number = self._parse_number(key, value)
        if not number.is_integer() or number > MAX_COUNT:
            raise self.error(key, f"but must be a whole number up to {MAX_COUNT:,}")
        return int(number)

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and not self.has(key):
            return default
        return self._parse_number(key, self.value(key))

    def measurement(self, key: str) -> float | None:
        """Return a number, or None if it is missing, NaN or infinite, as tools write one that they lack."""
        if not self.has(key):
            return None
        with suppress(ValueError):
            if not isfinite(float(self.text(key))):
                return None
        return self.number(key)

    def seconds(self, key: str, unit_s: float = 1) -> float | None:
        """Return a time that is written in units of `unit_s` seconds, or None if it is missing."""
        if not self.has(key):
            return None
        value = self.value(key)
        if isinstance(value, str) and _GROUPED_MILLIONS.fullmatch(value):
            value = re.sub(r"\D", "", value)
        return self._parse_number(key, value, most=MAX_NUMBER / unit_s) * unit_s

    def timestamp(self, key: str) -> float:
        """Return a date and time as seconds since the epoch. A time with no zone is taken as UTC."""
        text = self.text(key)
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._parse_free_date(key, text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _without_thousands_separators(self, key: str, text: str) -> str:
        has_decimal_comma = self.decimal_comma and "," in text
        if _GROUPED_THOUSANDS.fullmatch(text) and not has_decimal_comma:
            return re.sub(r"\D", "", text)
        if _FRACTION_OR_THOUSANDS.fullmatch(text):
            raise self.error(key, "which may be a fraction or thousands; write it without a separator")
        return text

    def _parse_number(self, key: str, value: Any, most: float = MAX_NUMBER) -> float:
        text = str(value)
        if self.decimal_comma:
            text = text.replace(",", ".")
        try:
            number = float(text)
        except ValueError:
            raise self.error(key, "but must be a plain number, such as 1234 or 0.5") from None
        if not 0 <= number <= most:
            raise self.error(key, f"but must be from 0 to {most:g}")
        return number

    def _parse_free_date(self, key: str, text: str) -> datetime:
        """Parse a date in any spelling that has only one reading.

        The text is parsed twice, with different defaults and orders of day and month. The two results differ
        if a part is left out, or if the day and the month could be swapped.
        """
        from dateutil.parser import parse

        begins_with_year = text[:4].isdigit()
        try:
            first_reading = parse(text, default=datetime(2001, 1, 1))
            second_reading = parse(text, default=datetime(2002, 3, 3), dayfirst=not begins_with_year)
        except (ValueError, OverflowError):
            raise self.error(key, "but must be a time such as 2023-11-16 18:15:46.68") from None
        if first_reading != second_reading:
            problem = "whose day, month and year are not certain; write it as 2023-11-16 18:15:46"
            raise self.error(key, problem)
        return first_reading


def _shortened(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= MAX_SHOWN_CHARS else f"{text[:MAX_SHOWN_CHARS]}..."


def trace_files(path: Path) -> list[Path]:
    """Return the files of a trace, which is one file or a folder of them."""
    if not path.is_dir():
        return [path]
    visible_files = (file for file in path.rglob("[!.]*") if file.is_file())
    return sorted(file for file in visible_files if file.suffix.lower() in TRACE_SUFFIXES)


def read_records(path: Path, headers: Collection[RequiredColumns]) -> Iterator[Record]:
    """Yield the records of a table, of JSON lines or of a JSON document, any of which may be gzipped.

    A table starts at the first line that has all the columns of one of `headers`.
    """
    name = str(path)
    try:
        with _unzipped(path) as stream, TextIOWrapper(stream, encoding="utf-8-sig") as file:
            yield from _find_records(name, _bounded_lines(name, file), headers)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from None


def count_lines(path: Path) -> int:
    """Count a file's lines quickly. A pipe, or a file that cannot be read, is left to `read_records`."""
    lines = 0
    if not path.is_file():
        return lines
    with suppress(OSError, EOFError, zlib.error), _unzipped(path) as stream:
        while chunk := stream.read(_COUNTING_CHUNK_BYTES):
            lines += chunk.count(b"\n")
    return lines


@contextmanager
def _unzipped(path: Path) -> Iterator[gzip.GzipFile | BufferedReader]:
    with path.open("rb") as raw:
        is_gzipped = raw.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC)
        yield gzip.GzipFile(fileobj=raw) if is_gzipped else raw


def _bounded_lines(name: str, file: IO[str]) -> Iterator[str]:
    blank_lines = 0
    while line := file.readline(MAX_RECORD_CHARS):
        if len(line) == MAX_RECORD_CHARS:
            raise InputError(f"{name} has a line of over {MAX_RECORD_CHARS:,} characters")
        blank_lines = blank_lines + 1 if line.isspace() else 0
        if blank_lines > MAX_BLANK_LINES:
            raise InputError(f"{name} has over {MAX_BLANK_LINES:,} blank lines in a row; remove them")
        yield line


def _filled_lines(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers. Compiled, a generator expression would read them all at once."""
    for number, line in enumerate(lines, 1):
        if line.strip(_BLANK_ROW_CHARS):
            yield number, line


def _find_records(name: str, lines: Iterator[str], headers: Collection[RequiredColumns]) -> Iterator[Record]:
    """Skip any title, up to the first line that is JSON or a header, and return the records from there."""
    filled_lines = _filled_lines(lines)
    first_line = next(filled_lines, None)
    if first_line is None:
        raise NoHeaderError(f"{name} is empty")
    near_misses: list[list[str]] = []
    for line_number, line in islice(chain([first_line], filled_lines), MAX_TITLE_LINES):
        if _JSON_START.match(line):
            return _json_records(name, line_number, line, lines)
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator))
            columns = [normalise_key(cell) for cell in cells]
            for header in headers:
                missing = [key for key in header if normalise_key(key) not in columns]
                if not missing:
                    return _table_records(name, line_number, tuple(cells), separator, lines)
                if len(missing) <= len(header) / 2:
                    near_misses.append(missing)
    if near_misses:
        fewest_missing = min(near_misses, key=len)
        raise InputError(f"{name}: the header lacks {', '.join(fewest_missing)}; add what is missing")
    example = ",".join(next(iter(headers)))
    raise NoHeaderError(f"{name} has neither JSON records nor a known header, such as {example}")


def _table_records(
    name: str, header_line_number: int, header: tuple[str, ...], separator: str, lines: Iterator[str]
) -> Iterator[Record]:
    columns = [normalise_key(cell) for cell in header]
    for column in columns:
        if column and columns.count(column) > 1:
            raise InputError(f"{name}, line {header_line_number}: two columns are named {column}; remove one")
    reader = csv.reader(lines, delimiter=separator, strict=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        where = f"{name}, line {header_line_number + reader.line_num}"
        if any(cells[len(columns) :]):
            raise InputError(f"{where} has more cells than the header; quote any cell that holds a separator")
        if any(cells):
            values = dict(zip(columns, cells, strict=False))
            yield Record(where, values, decimal_comma=separator != ",", written_keys=header)


def _json_records(
    name: str, first_line_number: int, first_line: str, later_lines: Iterator[str]
) -> Iterator[Record]:
    """Yield the records of one value a line, or of one indented document. A value may be a list of them."""
    texts: Iterator[str] = chain([first_line], later_lines)
    if first_line.rstrip().endswith(_UNFINISHED_JSON_ENDINGS):
        texts = iter([_join_document(name, texts)])
    for line_number, text in enumerate(texts, first_line_number):
        if not text.strip():
            continue
        value = _parse_json(name, line_number, text)
        if isinstance(value, list):
            for item_number, item in enumerate(value, 1):
                yield Record.from_json(f"{name}, item {item_number}", item)
        else:
            yield Record.from_json(f"{name}, line {line_number}", value)


def _join_document(name: str, lines: Iterator[str]) -> str:
    parts = []
    chars = 0
    for line in lines:
        parts.append(line)
        chars += len(line)
        if chars > MAX_RECORD_CHARS:
            raise InputError(
                f"{name} is one document of over {MAX_RECORD_CHARS:,} characters; use JSON lines"
            )
    return "".join(parts)


def _parse_json(name: str, first_line_number: int, text: str) -> Any:
    try:
        return orjson.loads(text.rstrip())
    except orjson.JSONDecodeError as error:
        # Python's own module writes these two words, which are not JSON, and it alone reads them.
        if "Infinity" in text or "NaN" in text:
            return _parse_python_json(name, first_line_number, text)
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"{name}, line {line_number} is not valid JSON: {error.msg}") from None


def _parse_python_json(name: str, first_line_number: int, text: str) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"{name}, line {line_number} is not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{name}, line {first_line_number} is nested too deeply, or has a huge number"
        ) from None
