"""Parsing `--clickhouse URL`. No message repeats the URL, since it may hold a password."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from spanloop_collector.settings import DEFAULT_DATABASE
from spanloop_collector.store import StoreError

PASSWORD_VARIABLE = "SPANLOOP_CLICKHOUSE_PASSWORD"
DEFAULT_TIMEOUT_SECONDS = 120

_PORTS = {"http": 8123, "https": 8443}
_OPTIONS = ("cluster", "ca_file", "timeout_seconds")
_SHAPE = "the ClickHouse URL must read http[s]://USER:PASSWORD@HOST:PORT/DATABASE"
_ESCAPE = f"{_SHAPE}; percent-encode any / ? # [ ] in the password, or put it in {PASSWORD_VARIABLE}"


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    cluster: str | None
    ca_file: str | None
    timeout_seconds: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}/{self.database}"


def parse_address(url: str) -> Address:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise StoreError(_ESCAPE) from None
    if parts.scheme not in _PORTS or not parts.hostname:
        raise StoreError(_SHAPE)
    if parts.fragment or "@" in parts.path + parts.query:
        raise StoreError(_ESCAPE)
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if not set(options) <= set(_OPTIONS):
        raise StoreError(f"the ClickHouse URL takes only these options: {', '.join(_OPTIONS)}")
    # Both names are written into DDL and Keeper paths, which take no bound values.
    database, cluster = parts.path.strip("/") or DEFAULT_DATABASE, options.get("cluster")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", database):
        raise StoreError("the database's name in the ClickHouse URL may hold only letters, digits and _")
    if cluster is not None and not re.fullmatch(r"[A-Za-z0-9_.-]+", cluster):
        raise StoreError("the cluster's name in the ClickHouse URL may hold only letters, digits, _, . and -")
    timeout = options.get("timeout_seconds", str(DEFAULT_TIMEOUT_SECONDS))
    if not re.fullmatch(r"[1-9][0-9]{0,5}", timeout):
        raise StoreError("timeout_seconds in the ClickHouse URL must be a whole number from 1 to 999999")
    return Address(
        scheme=parts.scheme,
        host=parts.hostname,
        port=port or _PORTS[parts.scheme],
        user=unquote(parts.username or "default"),
        password=unquote(parts.password) if parts.password else os.environ.get(PASSWORD_VARIABLE, ""),
        database=database,
        cluster=cluster,
        ca_file=_ca_file(options.get("ca_file"), parts.scheme),
        timeout_seconds=int(timeout),
    )


def _ca_file(path: str | None, scheme: str) -> str | None:
    if path is not None and scheme != "https":
        raise StoreError("ca_file in the ClickHouse URL needs https://")
    if path is not None and not Path(path).is_file():
        raise StoreError(f"there is no CA file at {path}")
    return path
