"""API keys. Only a hash is stored; a key is 256 random bits, so a fast hash is enough."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass
from typing import Literal

from spanloop_collector.store.engine.connection import Store

KeyScope = Literal["ingest", "read", "write", "admin"]


@dataclass(frozen=True, slots=True)
class Key:
    project: str
    key_id: str
    hash: str
    name: str
    scopes: list[KeyScope]
    at_ns: int
    revoked: bool = False


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add_key(store: Store, key: Key) -> None:
    """Store a key, or its revocation."""
    store.insert("api_keys", [asdict(key)])


def list_keys(store: Store) -> list[Key]:
    """Return every project's keys, the revoked among them, oldest first."""
    rows = store.query("SELECT * FROM api_keys ORDER BY revoked DESC LIMIT 1 BY project, key_id")
    return sorted((Key(**row) for row in rows), key=lambda key: (key.at_ns, key.key_id))
