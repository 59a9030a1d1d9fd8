"""Datasets that a collector holds, and how their names are told from the names of files."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import quote

from spanloop_evals._cases.model import Case, parse_case
from spanloop_evals._client import Client, CollectorError
from spanloop_evals._data import format_of


def is_file(name: str) -> bool:
    """Tell whether a name is a file's. One that looks like a path is, so that a missing file is reported as such."""
    path = Path(name)
    return (path.exists() and not path.is_dir()) or format_of(name) is not None or path.name != name


def dataset_path(name: str) -> str:
    """Return the dataset's route under the API, or raise ValueError."""
    if "@" in name or "/" in name or not name.strip("."):
        raise ValueError(f"a dataset's name is up to 100 letters, digits, '_', '.' and '-', unlike {name!r}")
    return f"/datasets/{quote(name, safe='', errors='replace')}"


def collector_cases(client: Client, dataset: str, **query: Any) -> list[Case]:
    """Fetch the cases of NAME or NAME@VERSION."""
    name, at, version = dataset.partition("@")
    items = client.items(f"{dataset_path(name)}/cases", version=version if at else None, **query)
    return [parse_case(item) for item in items]


def stored_cases(dataset: str, endpoint: str) -> list[Case]:
    """Fetch the cases of a name that could also have been a file's. The error says that it is neither."""
    try:
        return collector_cases(Client(endpoint), dataset)
    except (ValueError, CollectorError) as error:
        raise ValueError(f"{dataset} is not a file, and {error}") from error
