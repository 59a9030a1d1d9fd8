"""Finding text in traces. It may lie in a span's own row, in the pieces of a long value, or in a logged event."""

from __future__ import annotations

import json
import re
from typing import Any

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.schema.format_2 import OTHER_SCRIPTS, TEXT_INDEX_VERSION, WORDS
from spanloop_collector.store.traces.spans import current_spans
from spanloop_evals._data import POSSIBLE_CUT

_PROJECT = "project = {project:String}"
_WORD = re.compile(r"[0-9A-Za-z]{4,}")  # the index serves no shorter one
# This leaves out letters whose lower case depends on their neighbours, and those that JSON escapes in two.
_OTHER_SCRIPT = re.compile(r"[^\x00-\x7fΣσςİ\U00010000-\U0010ffff]{2,}")
_MOST_CUTS = 8


def containing(store: Store, project: str, text: str, scope: str) -> tuple[str, dict[str, Any]]:
    """Return a condition on `traces` for those that hold the text in any letter case, and its parameters.

    `scope` narrows the rows that are searched, by `trace_id` and `received_ns`.
    """
    spellings = _spellings(text)
    search = "multiSearchAnyCaseInsensitive" if text.isascii() else "multiSearchAnyCaseInsensitiveUTF8"

    def found_in(*columns: str) -> str:
        return f"({' OR '.join(f'{search}({column}, {{spellings:Array(String)}})' for column in columns)})"

    in_row = found_in("name", "status_message", "attribute_values", "events")
    hint, parameters = _index_hint(text) if store.has_version(TEXT_INDEX_VERSION) else ("1", {})
    rows = f"SELECT trace_id FROM spans PREWHERE {_PROJECT} AND {scope} WHERE {hint} AND {in_row}"
    pieces = f"FROM contents PREWHERE {_PROJECT} AND {scope}"
    elsewhere = [f"SELECT trace_id FROM span_events WHERE {_PROJECT} AND {scope} AND {found_in('attributes')}"]
    cuts = [(each[: cut.start()], each[cut.start() :]) for each in spellings for cut in POSSIBLE_CUT.finditer(each)]
    if cuts:
        parameters["ends"], parameters["starts"] = map(list, zip(*cuts[: _MOST_CUTS * len(spellings)], strict=True))
        elsewhere.append(f"SELECT trace_id {pieces} GROUP BY trace_id HAVING {_ACROSS_A_CUT}")
    anywhere = " UNION ALL ".join([rows, f"SELECT trace_id {pieces} WHERE {found_in('text')}", *elsewhere])
    parameters["spellings"] = spellings
    # A span that was sent again may no longer hold the text. That is rare, and takes long to plan for.
    if not store.query(f"SELECT 1 FROM traces WHERE {_PROJECT} AND resent LIMIT 1", project=project):
        return f"trace_id IN ({anywhere})", parameters
    resent = f"{scope} AND trace_id IN (SELECT trace_id FROM traces WHERE {_PROJECT} AND resent)"
    hashes = f"SELECT groupArray(toString(hash)) FROM contents WHERE {_PROJECT} AND {resent} AND {found_in('text')}"
    latest = current_spans(resent, f"trace_id, {in_row} OR hasAny(splitByChar('\"', pieces), ({hashes})) AS found")
    still = " UNION ALL ".join([f"SELECT trace_id FROM ({latest}) WHERE found", *elsewhere])
    return f"trace_id IN ({anywhere}) AND (NOT resent OR trace_id IN ({still}))", parameters


_ACROSS_A_CUT = """hasAny(
    groupUniqArrayArray(arrayFilter((at, part) -> endsWith(lowerUTF8(rightUTF8(text, 3000)), lowerUTF8(part)),
        arrayEnumerate({ends:Array(String)}), {ends:Array(String)})),
    groupUniqArrayArray(arrayFilter((at, part) -> startsWith(lowerUTF8(leftUTF8(text, 3000)), lowerUTF8(part)),
        arrayEnumerate({starts:Array(String)}), {starts:Array(String)})))"""


def _index_hint(text: str) -> tuple[str, dict[str, Any]]:
    """Return a condition that every span with the text meets, and by which a text index passes over the others."""
    if runs := _OTHER_SCRIPT.findall(text):
        return f"{OTHER_SCRIPTS} LIKE lowerUTF8({{part:String}})", {"part": f"%{max(runs, key=len)}%"}
    if words := _WORD.findall(text):
        return f"{WORDS} LIKE {{part:String}}", {"part": f"%{max(words, key=len).lower()}%"}
    return "1", {}


def _spellings(text: str) -> list[str]:
    """Values are stored as JSON, and often hold JSON themselves, with or without \\u escapes."""

    def escaped(text: str, ascii: bool = False) -> str:
        return json.dumps(text, ensure_ascii=ascii)[1:-1]

    once = [text, escaped(text), escaped(escaped(text))]
    for cased in {text, text.lower(), text.upper(), text.title()} if not text.isascii() else ():  # escapes have no case
        once += [escaped(cased, True), escaped(escaped(cased, True))]
    return sorted({text, *map(escaped, once)})
