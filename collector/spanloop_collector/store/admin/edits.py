"""The log of what people did to rules, datasets and issues."""

from __future__ import annotations

import time
from typing import Any, Literal, NamedTuple

import orjson

from spanloop_collector.store.engine.connection import Store

Kind = Literal["rule", "tryout", "dataset", "issue"]


class Editor(NamedTuple):
    author: str = ""  # the name that was typed, which anyone could have
    by_key: str = ""  # the name and id of the API key, where there was one


class Edit(NamedTuple):
    project: str
    name: str
    at_ns: int
    author: str
    by_key: str
    body: dict[str, Any]


def add_edit(store: Store, project: str, kind: Kind, name: str, by: Editor, after_ns: int = 0, **body: Any) -> None:
    """Append an edit. It comes after `after_ns`, even if the collector that wrote then has a clock which is ahead."""
    row = {"project": project, "kind": kind, "name": name, "at_ns": max(time.time_ns(), after_ns + 1)}
    store.insert("edits", [{**row, **by._asdict(), "body": orjson.dumps(body).decode()}])


def list_edits(store: Store, project: str | None, kind: Kind, name: str | None = None) -> list[Edit]:
    """Return the edits of one kind, oldest first. None stands for every project, or every name."""
    given = {"project": project, "kind": kind, "name": name}
    where = " AND ".join(f"{key} = {{{key}:String}}" for key, value in given.items() if value is not None)
    rows = store.query(f"SELECT * EXCEPT kind FROM edits WHERE {where} ORDER BY at_ns, body", **given)
    return [Edit(**row | {"body": orjson.loads(row["body"])}) for row in rows]
