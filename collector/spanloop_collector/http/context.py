"""What a route is handed: the store, and the project that its caller may use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request
from pydantic import AfterValidator

from spanloop_collector.access import KEY_COOKIE, Authenticator, Caller, Permission
from spanloop_collector.online.service import Online
from spanloop_collector.services.health import StoreHealth
from spanloop_collector.store.admin.edits import Editor, Kind, add_edit
from spanloop_collector.store.engine.connection import Store


@dataclass(frozen=True, slots=True)
class Components:
    """The parts of a running collector that routes use."""

    store: Store
    authenticator: Authenticator
    online: Online
    base_url: str  # for links that leave the collector
    health: StoreHealth


@dataclass(frozen=True, slots=True)
class Access(Components):
    """The components, with the authenticated caller of one request."""

    caller: Caller

    @property
    def project(self) -> str:
        return self.caller.project

    @property
    def editor(self) -> Editor:
        return Editor(by_key=self.caller.key_label)

    def record(self, kind: Kind, name: str, did: str) -> None:
        """Put on record that the caller changed a dataset or an issue. `did` must not quote a trace."""
        add_edit(self.store, self.project, kind, name, self.editor, did=did)


def _needs(scope: Permission) -> Callable[[Request], Awaitable[Access]]:
    async def access(request: Request) -> Access:
        components: Components = request.app.state.components
        caller = await components.authenticator.authenticate(scope, request.headers, request.cookies.get(KEY_COOKIE))
        return Access(
            components.store,
            components.authenticator,
            components.online,
            components.base_url,
            components.health,
            caller,
        )

    return access


CanRead = Annotated[Access, Depends(_needs("read"))]
CanWrite = Annotated[Access, Depends(_needs("write"))]  # labels, cases, runs
CanReport = Annotated[Access, Depends(_needs("report"))]  # scores
CanAdminister = Annotated[Access, Depends(_needs("admin"))]  # keys, deletion, whatever spends money

TRACE_ID = r"^[0-9a-fA-F]{32}$"
TraceId = Annotated[str, Path(pattern=TRACE_ID), AfterValidator(str.lower)]
