"""Reads users' tables and JSON lines one record at a time, as people and spreadsheets save them."""

import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import orjson

from twin.errors import InputError

MAX_RECORD_CHARS = 128 * 2**20
MAX_COUNT = 100_000_000
MAX_NUMBER = 1e13
TITLE_LINES = 20
GZIP_MAGIC = b"\x1f\x8b"

_GROUPED = re.compile(r"\d{1,3}([, '\u00a0\u202f]\d{3})+")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@lru_cache(maxsize=1024)
def normalise_key(key: str) -> str:
    """`Request tokens`, `request_tokens` and `RequestTokens` are one key."""
    return re.sub(r"[\W_]", "", key).lower()


@dataclass(slots=True)
class Record:
    where: str
    values: dict[str, Any]
    decimal_comma: bool = False

    @classmethod
    def from_json(cls, where: str, value: Any) -> "Record":
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected a JSON object, not {value!r:.40}")
        return cls(where, {normalise_key(key): item for key, item in value.items()})

    def has(self, key: str) -> bool:
        return self.values.get(normalise_key(key)) not in (None, "")

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.where}: {key} is {self.values.get(normalise_key(key))!r:.40}, {problem}")

    def value(self, key: str) -> Any:
        if (value := self.values.get(normalise_key(key))) in (None, ""):
            raise InputError(f"{self.where}: {key} is missing; fill it in")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        return str(self.value(key)) if default is None or self.has(key) else default

    def items(self, key: str) -> list[Any]:
        if not isinstance(value := self.value(key), list):
            raise self.error(key, "but must be a list")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        if default is not None and not self.has(key):
            return default
        value = self.value(key)
        if type(value) is int and 0 <= value <= MAX_COUNT:
            return value
        if isinstance(value, str) and _GROUPED.fullmatch(value) and not (self.decimal_comma and "," in value):
            value = re.sub(r"\D", "", value)
        elif isinstance(value, str) and _AMBIGUOUS.fullmatch(value):
            raise self.error(key, "which may be a fraction or thousands; write it without a separator")
        number = self._number(key, value)
        if not number.is_integer() or number > MAX_COUNT:
            raise self.error(key, f"but must be a whole number up to {MAX_COUNT:,}")
        return int(number)

    def number(self, key: str, default: float | None = None) -> float:
        return self._number(key, self.value(key)) if default is None or self.has(key) else default

    def _number(self, key: str, value: Any) -> float:
        try:
            number = float(str(value).replace(",", ".") if self.decimal_comma else str(value))
        except ValueError:
            raise self.error(key, "but must be a plain number, such as 1234 or 0.5") from None
        if not 0 <= number <= MAX_NUMBER:
            raise self.error(key, f"but must be from 0 to {MAX_NUMBER:g}")
        return number

    def moment(self, key: str) -> float:
        """Seconds since the epoch. A time with no zone is UTC."""
        text = self.text(key)
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._spelled_date(key, text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _spelled_date(self, key: str, text: str) -> datetime:
        from dateutil.parser import parse

        try:  # two defaults, so that a part left out shows as a difference
            moment = parse(text, default=datetime(2001, 1, 1))
            other = parse(text, default=datetime(2002, 3, 3), dayfirst=not text[:4].isdigit())
        except (ValueError, OverflowError):
            raise self.error(key, "but must be a time such as 2023-11-16 18:15:46.68") from None
        if moment != other:
            raise self.error(
                key, "whose day, month and year are not certain; write it as 2023-11-16 18:15:46"
            )
        return moment


def has_keys(found: Collection[str], wanted: Collection[str]) -> bool:
    return all(normalise_key(key) in found for key in wanted)


def read_records(path: Path, headers: Collection[Collection[str]]) -> Iterator[Record]:
    """A table starts at the first line that has all the columns of one of `headers`."""
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw
            with TextIOWrapper(stream, encoding="utf-8-sig") as file:
                yield from _records(str(path), _lines(str(path), file), headers)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _lines(name: str, file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_RECORD_CHARS):
        if len(line) == MAX_RECORD_CHARS:
            raise InputError(f"{name} has a line of over {MAX_RECORD_CHARS:,} characters")
        yield line


def _records(name: str, lines: Iterator[str], headers: Collection[Collection[str]]) -> Iterator[Record]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(",;\t \r\n"))
    nearest: list[str] = []
    for number, line in islice(filled, TITLE_LINES):
        if re.match(r"\s*(\[\s*)?(\{|$)", line):
            return _json_records(name, number, line, lines)
        for separator in ",;\t|":
            columns = [normalise_key(cell) for cell in next(csv.reader([line], delimiter=separator))]
            for header in headers:
                missing = [key for key in header if normalise_key(key) not in columns]
                if not missing:
                    return _rows(name, number, columns, csv.reader(lines, delimiter=separator, strict=True))
                if len(missing) <= len(header) / 2 and (not nearest or len(missing) < len(nearest)):
                    nearest = missing
    if nearest:
        raise InputError(f"{name}: the header lacks {', '.join(nearest)}; add what is missing")
    expected = " or ".join(",".join(header) for header in headers)
    raise InputError(f"{name} has neither JSON records nor a header with the columns {expected}")


def _rows(name: str, header_line: int, columns: list[str], reader: Any) -> Iterator[Record]:
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise InputError(f"{name}, line {header_line}: two columns are named {repeated[0]}; remove one")
    for row in reader:
        cells, where = [cell.strip() for cell in row], f"{name}, line {header_line + reader.line_num}"
        if any(cells[len(columns) :]):
            raise InputError(f"{where} has more cells than the header; quote any cell that holds a separator")
        if any(cells):
            yield Record(where, dict(zip(columns, cells, strict=False)), reader.dialect.delimiter != ",")


def _json_records(name: str, first: int, line: str, lines: Iterator[str]) -> Iterator[Record]:
    """One value a line, or one indented document; either may be a list of records."""
    if line.rstrip().endswith(("{", "[", ",")):
        parts, size = [line], 0
        for line in lines:
            parts.append(line)
            if (size := size + len(line)) > MAX_RECORD_CHARS:
                raise InputError(
                    f"{name} is one document of over {MAX_RECORD_CHARS:,} characters; use JSON lines"
                )
        line = "".join(parts)
    for number, text in enumerate(chain([line], lines), first):
        if not text.strip():
            continue
        try:
            value = orjson.loads(text.rstrip())
        except orjson.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number + error.lineno - 1} is not valid JSON: {error.msg}"
            ) from None
        if isinstance(value, list):
            yield from (
                Record.from_json(f"{name}, item {index}", item) for index, item in enumerate(value, 1)
            )
        else:
            yield Record.from_json(f"{name}, line {number}", value)


normal = normalise_key
GZIP = GZIP_MAGIC
