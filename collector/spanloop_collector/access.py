"""Who may do what. One rule for OTLP, the API and the pages."""

from __future__ import annotations

import asyncio
import ipaddress
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from spanloop_collector.store import StoreError
from spanloop_collector.store.admin.keys import Key, KeyScope, hash_of, list_keys
from spanloop_collector.store.engine.connection import Store

DEFAULT_PROJECT = "default"
KEY_COOKIE = "spanloop_key"

REFRESH_SECONDS = 5  # how long a key made or revoked through another collector takes to count here

Permission = KeyScope | Literal["report"]  # scores may come from the agent, or from a job that has a key to write

_GRANTED_BY: dict[Permission, set[KeyScope]] = {
    "report": {"ingest", "write", "admin"},
    "ingest": {"ingest", "admin"},
    "read": {"read", "write", "admin"},
    "write": {"write", "admin"},
    "admin": {"admin"},
}


class Denied(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # 401 where a key would help, else 403


@dataclass(frozen=True, slots=True)
class Caller:
    project: str
    key: Key | None = None  # None on loopback without a key

    @property
    def key_label(self) -> str:
        return f"{self.key.name} ({self.key.key_id})" if self.key else ""

    def may(self, scope: Permission) -> bool:
        return self.key is None or not _GRANTED_BY[scope].isdisjoint(self.key.scopes)


class Authenticator:
    """Tells who sent a request, from a copy of the API keys that it keeps fresh."""

    def __init__(self, store: Store, keys_required: bool) -> None:
        self.keys_required = keys_required
        self._store = store
        self._keys: dict[str, Key] = {}
        self._read_at = 0.0
        self.refresh()

    @property
    def has_keys(self) -> bool:
        return any(not key.revoked for key in self._keys.values())

    def refresh(self) -> None:
        self._keys = {key.hash: key for key in list_keys(self._store)}
        self._read_at = time.monotonic()

    async def authenticate(self, scope: Permission, headers: Mapping[str, str], cookie: str | None = None) -> Caller:
        """Return the caller if they have the scope, or raise Denied. `headers` has lower-case names."""
        kind, _, bearer = headers.get("authorization", "").partition(" ")
        secret = bearer.strip() if kind.lower() == "bearer" else ""
        if not secret:
            # A browser sends its cookie, and reaches loopback, on any site's behalf.
            _refuse_foreign_origin(headers)
            secret = cookie or ""
        if secret:
            await self._refresh_if_stale()
        if secret and (self._keys or self.keys_required):
            return self._caller_with_key(secret, scope)
        if self.keys_required or "x-forwarded-for" in headers or "forwarded" in headers:
            raise Denied(401, "an API key is needed: send it as 'Authorization: Bearer KEY'")
        _refuse_foreign_origin(headers)
        if not is_loopback(_hostname(f"//{headers.get('host', 'localhost')}")):
            raise Denied(403, "without an API key, the Host header must be localhost or a loopback address")
        return Caller(DEFAULT_PROJECT)

    def _caller_with_key(self, secret: str, scope: Permission) -> Caller:
        key = self._keys.get(hash_of(secret))
        if key is None or key.revoked:
            raise Denied(401, "the API key is unknown or revoked")
        caller = Caller(key.project, key)
        if not caller.may(scope):
            raise Denied(403, f"the API key lacks the {scope} scope")
        return caller

    async def _refresh_if_stale(self) -> None:
        if time.monotonic() - self._read_at > REFRESH_SECONDS:
            self._read_at = time.monotonic()
            # While the store is down the known keys stay valid, so that senders hear 503 and retry, not 401.
            try:
                await asyncio.to_thread(self.refresh)
            except StoreError:
                return


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refuse_foreign_origin(headers: Mapping[str, str]) -> None:
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower():
        raise Denied(403, "requests from another site's pages are refused")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
