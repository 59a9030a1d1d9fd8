"""The records of a file of any size, a few at a time: JSON, JSON Lines, CSV, Parquet or binary OTLP, gzipped or not."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import ijson
import orjson

from spanloop_collector.importing import otlp
from spanloop_evals._data import MAX_TITLE_ROWS, column_key, format_of, parquet_rows

MAX_REQUEST_BYTES = 64 * 2**20  # what a collector takes at once
_WHOLE_BYTES = 24 * 2**20  # of one JSON value that is parsed at once, which takes up to ten times that in memory

# The keys under which a file that is one object holds its records.
LISTS = ("data", "traces", "observations", "scores", "runs", "feedback", "spans", "annotations")


class BadFile(ValueError):
    """A file that cannot be imported. The message names the place and the cause."""


class Record(NamedTuple):
    place: str  # "traces.jsonl, line 3", to begin a message with
    value: dict[str, Any] | bytes  # bytes are an OTLP request


def records(path: Path, file: IO[bytes]) -> Iterator[Record]:
    """Yield the objects of an open file, whose suffix tells CSV, Parquet and gzip. The rest is JSON or binary OTLP."""
    is_gzipped = path.suffix.lower() == ".gz"
    name, stream = (path.stem, gzip.GzipFile(fileobj=file)) if is_gzipped else (path.name, file)
    try:
        if format_of(name) == "parquet":
            yield from _numbered(parquet_rows(stream), f"{path}, row")  # type: ignore[arg-type]
        elif format_of(name) == "csv":
            yield from _csv_records(stream, str(path))  # type: ignore[arg-type]
        else:
            yield from _json_or_binary(stream, str(path))  # type: ignore[arg-type]
    except BadFile:
        raise
    except (OSError, EOFError, zlib.error, ValueError, csv.Error, ijson.JSONError, RecursionError) as error:
        raise BadFile(f"cannot read {path}: {' '.join(str(error).split()):.200}") from None


def _json_or_binary(file: IO[bytes], name: str) -> Iterator[Record]:
    head = file.read(4096)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    file.seek(start)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadFile(f"{name} is in UTF-16; save it as UTF-8")
    if not head.strip():
        return
    if head[start:].lstrip()[:1] in (b"{", b"[") and not any(byte < 9 for byte in head[:256]):
        yield from _json_records(file, name)
    elif head[:1] == b"\n":  # one request, which begins with its first field
        yield Record(name, _request(file, None, name))
    elif head[4:5] == b"\n":  # the Collector's file exporter puts its length before each
        while size := file.read(4):
            yield Record(f"{name}, byte {file.tell() - 4:,}", _request(file, int.from_bytes(size, "big"), name))
    else:
        raise BadFile(f"{name} is neither JSON nor binary OTLP; unpack it, or end its name in .gz, .csv or .parquet")


def _request(file: IO[bytes], size: int | None, name: str) -> bytes:
    body = file.read(min(size or 2**40, MAX_REQUEST_BYTES + 1))
    if len(body) > MAX_REQUEST_BYTES:
        raise BadFile(f"{name} holds a binary request of over {MAX_REQUEST_BYTES >> 20} MiB; export it as JSON")
    if size is not None and len(body) < size:
        raise BadFile(f"{name} ends in the middle of a request")
    return body


def _json_records(file: IO[bytes], name: str) -> Iterator[Record]:
    """Yield the records line by line, for as long as each line is a value. The rest is read as a stream."""
    number, is_first = 0, True
    while line := file.readline(_WHOLE_BYTES):
        number += 1
        if not line.strip():
            continue
        try:
            value = _loads(line)
        except ValueError as error:
            if not is_first and len(line) < _WHOLE_BYTES:
                raise BadFile(f"{name}, line {number}: this is not valid JSON ({error})") from None
            file.seek(-len(line), io.SEEK_CUR)
            yield from _streamed(file, name)
            return
        is_first = False
        yield from _objects(value, f"{name}, line {number}")


def _loads(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # Python's own writer leaves NaN and half of a surrogate pair in
        return json.loads(text, parse_constant=lambda _: None)


def _streamed(file: IO[bytes], name: str) -> Iterator[Record]:
    """Yield the records of JSON that is indented, or too large to parse at once."""
    start = file.tell()
    if len(text := file.read(_WHOLE_BYTES)) < _WHOLE_BYTES:
        decoder, rest = json.JSONDecoder(parse_constant=lambda _: None), text.decode()
        end = len(rest) - len(rest.lstrip())
        while end < len(rest):
            value, end = decoder.raw_decode(rest, end)
            end += len(rest[end : end + 1000]) - len(rest[end : end + 1000].lstrip())
            yield from _objects(value, name)
        return
    del text

    def again() -> IO[bytes]:
        file.seek(start)
        return file

    if next(ijson.parse(again()))[1] == "start_array":
        yield from _numbered(ijson.items(again(), "item", use_float=True, multiple_values=True), f"{name}, item")
        return
    keys = (value for prefix, event, value in ijson.parse(again()) if event == "map_key" and "." not in prefix)
    if next((key for key in keys if key in (*otlp.REQUEST_KEYS, *LISTS)), None) in otlp.REQUEST_KEYS:
        events = ijson.parse(again(), use_float=True, multiple_values=True)
        yield from (Record(name, request) for request in otlp.small_requests(events))
        return
    found = False
    for key in LISTS:
        for record in _numbered(
            ijson.items(again(), f"{key}.item", use_float=True, multiple_values=True), f"{name}, item"
        ):
            found = True
            yield record
    if not found:
        raise BadFile(f"{name} holds one record of over {_WHOLE_BYTES >> 20} MiB, or no list of traces or spans")


def _objects(value: Any, place: str) -> Iterator[Record]:
    if isinstance(value, list):
        yield from _numbered(iter(value), f"{place}, item")
    elif isinstance(value, dict):
        yield Record(place, value)
    else:
        raise BadFile(f"{place}: a record must be a JSON object, not {value!r:.60}")


def _numbered(values: Iterator[Any], place: str) -> Iterator[Record]:
    for number, value in enumerate(values, 1):
        yield from _objects(value, f"{place} {number}")


def _csv_records(file: IO[bytes], name: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_REQUEST_BYTES))
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    header_line, titles, delimiter = _csv_header(text, name)
    rows = csv.DictReader(text, titles, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in rows:
        if values := {key: cell for key, cell in row.items() if key and cell}:
            yield Record(f"{name}, line {header_line + rows.line_num}", values)
    text.detach()


def _csv_header(text: IO[str], name: str) -> tuple[int, list[str], str]:
    """Read up to the header, which is the first row with several columns and an id among them."""
    for number, line in enumerate(islice(text, MAX_TITLE_ROWS), 1):
        delimiter = max(",;\t", key=line.count)
        titles = [title.strip() for title in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        if sum(map(bool, titles)) > 2 and any(re.search(r"(^|[._])id$", column_key(title)) for title in titles):
            # The tools write a column's name as one word, and tell attributes apart by their letter case.
            retyped = (
                title.lower().replace(" ", "_") if title.isupper() or " " in title else title for title in titles
            )
            return number, list(retyped), delimiter
    raise BadFile(f"{name} has no header with a column of ids, such as trace_id or context.span_id")
