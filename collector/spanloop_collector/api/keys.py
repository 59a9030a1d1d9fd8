"""API keys. An admin key manages those of its own project; on loopback, a caller without a key manages all."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.http.context import Access, CanAdminister
from spanloop_collector.http.paging import BY_TIME, Limit, Page, page, position
from spanloop_collector.store.admin.keys import PROJECT_NAME, Key, Scope, create_key, list_keys, revoke_key

router = APIRouter(prefix="/keys", tags=["keys"])


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scopes: list[Scope] = Field(min_length=1)
    name: str = Field("", max_length=200)
    project: str | None = Field(None, pattern=PROJECT_NAME)


class KeyItem(BaseModel):
    key_id: str
    project: str
    name: str
    scopes: list[Scope]
    revoked: bool


class NewKey(KeyItem):
    secret: str


@router.post("", response_model=NewKey)
def create(access: CanAdminister, wanted: KeyRequest) -> Any:
    """Make a key. The answer is the only place where its secret appears."""
    project = wanted.project or access.project
    if access.caller.key and project != access.project:
        raise HTTPException(403, f"this key belongs to the project {access.project}")
    key, secret = create_key(access.store, project, wanted.name, wanted.scopes)
    access.gate.refresh()
    return {**asdict(key), "secret": secret}


@router.get("", response_model=Page[KeyItem])
def keys(access: CanAdminister, limit: Limit = 1000, cursor: str | None = None) -> Any:
    """The keys, oldest first, without their secrets."""
    after = position(cursor, BY_TIME) or (0, "")
    rest = [asdict(key) for key in _managed(access) if (key.at_ns, key.key_id) > after]
    return page(rest, limit, lambda key: (key["at_ns"], key["key_id"]))


@router.delete("/{key_id}", response_model=KeyItem)
def revoke(access: CanAdminister, key_id: str) -> Any:
    key = next((key for key in _managed(access) if key.key_id == key_id), None)
    if key is None:
        raise HTTPException(404, f"there is no key {key_id}")
    revoke_key(access.store, key)
    access.gate.refresh()
    return {**asdict(key), "revoked": True}


def _managed(access: Access) -> list[Key]:
    return [key for key in list_keys(access.store) if access.caller.key is None or key.project == access.project]
