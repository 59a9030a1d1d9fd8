"""Making and revoking API keys. A key manages those of its own project, and a caller without one manages all."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import replace

from spanloop_collector.services.errors import Forbidden, Invalid, NotFound
from spanloop_collector.store.admin.keys import Key, KeyScope, add_key, hash_of, list_keys
from spanloop_collector.store.engine.connection import Store

PROJECT_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


def create_key(
    store: Store, project: str, name: str, scopes: Iterable[KeyScope], by: Key | None = None
) -> tuple[Key, str]:
    """Store a new key. Return its record and its secret, which cannot be had again."""
    if by and project != by.project:
        raise Forbidden(f"this key belongs to the project {by.project}")
    if not re.fullmatch(PROJECT_NAME, project):
        raise Invalid(f"a project's name is up to 64 letters, digits, dots, dashes and underscores, not {project!r}")
    secret = f"slk_{secrets.token_urlsafe(32)}"
    key = Key(project, hash_of(secret)[:12], hash_of(secret), name, sorted(set(scopes)), time.time_ns())
    add_key(store, key)
    return key, secret


def managed_keys(store: Store, by: Key | None) -> list[Key]:
    """Return the keys that the caller may see and revoke, oldest first."""
    return [key for key in list_keys(store) if by is None or key.project == by.project]


def revoke_key(store: Store, key_id: str, by: Key | None = None) -> Key:
    """Revoke a key, and return its new record."""
    key = next((key for key in managed_keys(store, by) if key.key_id == key_id), None)
    if key is None:
        raise NotFound(f"there is no key {key_id}")
    revoked = replace(key, at_ns=time.time_ns(), revoked=True)
    add_key(store, revoked)
    return revoked
