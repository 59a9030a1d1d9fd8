"""Inputs, outputs and documents, as decorators and frameworks wrap them."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import as_dict, dig, first, label, number, parse_structure, text_of
from spanloop_evals._traces.model import Document

_CONTENT = ("content", "page_content", "text")


def call_arguments(value: Any) -> Any:
    """Unwrap `{"args": [...], "kwargs": {...}}` to the keywords or the one positional argument, if that is all."""
    if not isinstance(value, dict) or value.keys() != {"args", "kwargs"} or not isinstance(value["args"], list):
        return value
    if not value["args"]:
        return value["kwargs"]
    return value["args"][0] if len(value["args"]) == 1 and not value["kwargs"] else value


def read_documents(value: Any) -> list[Document]:
    value = parse_structure(value)
    items = first(value, "documents", "results") if isinstance(value, dict) else value
    return [_document(item) for item in items if item is not None] if isinstance(items, list) else []


def _document(item: Any) -> Document:
    if isinstance(item, list) and len(item) == 2 and number(item[1]) is not None:  # a (document, score) pair
        item = {**item[0], "score": item[1]} if isinstance(item[0], dict) else {"content": item[0], "score": item[1]}
    if not isinstance(item, dict):
        return Document(text_of(item))
    metadata = as_dict(item.get("metadata"))
    rest = {key: value for key, value in item.items() if key not in (*_CONTENT, "id", "score", "metadata", "type")}
    score = item.get("score")
    return Document(
        content=text_of(first(item, *_CONTENT)) or None,
        id=label(item.get("id")),
        score=number(dig(metadata, "score") if score is None else score),
        metadata=rest | metadata,
    )
