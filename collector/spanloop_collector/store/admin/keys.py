"""API keys. Only a hash is stored; a key is 256 random bits, so a fast hash is enough."""

from __future__ import annotations

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Literal

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store

Scope = Literal["ingest", "read", "write", "admin"]

PROJECT_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


@dataclass(frozen=True, slots=True)
class Key:
    project: str
    key_id: str
    hash: str
    name: str
    scopes: list[Scope]
    at_ns: int
    revoked: bool = False


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create_key(store: Store, project: str, name: str, scopes: Iterable[Scope]) -> tuple[Key, str]:
    """The record, and the secret that cannot be had again."""
    if not re.fullmatch(PROJECT_NAME, project):
        raise StoreError(f"a project's name is up to 64 letters, digits, dots, dashes and underscores, not {project!r}")
    secret = f"slk_{secrets.token_urlsafe(32)}"
    key = Key(project, hash_of(secret)[:12], hash_of(secret), name, sorted(set(scopes)), time.time_ns())
    store.insert("api_keys", [asdict(key)])
    return key, secret


def revoke_key(store: Store, key: Key) -> None:
    store.insert("api_keys", [asdict(replace(key, at_ns=time.time_ns(), revoked=True))])


def list_keys(store: Store) -> list[Key]:
    """Every project's keys, the revoked among them, oldest first."""
    rows = store.query("SELECT * FROM api_keys ORDER BY revoked DESC LIMIT 1 BY project, key_id")
    return sorted((Key(**row) for row in rows), key=lambda key: (key.at_ns, key.key_id))
