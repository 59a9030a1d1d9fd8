"""API keys. An admin key manages those of its own project; on loopback, a caller without a key manages all."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.http.context import CanAdminister
from spanloop_collector.http.paging import BY_TIME, Limit, Page, page, position
from spanloop_collector.services.keys import PROJECT_NAME, create_key, managed_keys, revoke_key
from spanloop_collector.store.admin.keys import KeyScope

router = APIRouter(prefix="/keys", tags=["keys"])


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scopes: list[KeyScope] = Field(min_length=1)
    name: str = Field("", max_length=200)
    project: str | None = Field(None, pattern=PROJECT_NAME)


class KeyItem(BaseModel):
    key_id: str
    project: str
    name: str
    scopes: list[KeyScope]
    revoked: bool


class NewKey(KeyItem):
    secret: str


@router.post("", response_model=NewKey)
def create(access: CanAdminister, wanted: KeyRequest) -> Any:
    """Make a key. The answer is the only place where its secret appears."""
    project = wanted.project or access.project
    key, secret = create_key(access.store, project, wanted.name, wanted.scopes, by=access.caller.key)
    access.authenticator.refresh()
    return {**asdict(key), "secret": secret}


@router.get("", response_model=Page[KeyItem])
def keys(access: CanAdminister, limit: Limit = 1000, cursor: str | None = None) -> Any:
    """List the keys, oldest first, without their secrets."""
    after = position(cursor, BY_TIME) or (0, "")
    rest = [key for key in managed_keys(access.store, access.caller.key) if (key.at_ns, key.key_id) > after]
    return page(rest, limit, lambda key: (key.at_ns, key.key_id))


@router.delete("/{key_id}", response_model=KeyItem)
def revoke(access: CanAdminister, key_id: str) -> Any:
    """Revoke a key. Every collector refuses it within five seconds."""
    key = revoke_key(access.store, key_id, by=access.caller.key)
    access.authenticator.refresh()
    return key
