"""Turning tracing on and off."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Collection
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource

from . import _integrations, _names, _privacy, _provider, _replay, _state
from ._guard import handle_fault, logger
from ._patterns import PII
from ._redaction import Redactor

_lock = threading.RLock()
_init_arguments: dict[str, Any] | None = None  # the arguments of the `init` in force
_dropped_before_shutdown = 0


def init(
    service: str | None = None,
    *,
    endpoint: str | None = None,
    api_key: str | None = None,
    version: str | None = None,
    capture: bool | None = None,
    redact_secrets: bool = True,
    secret_keys: Collection[str] = (),
    pii: bool | Collection[str] = False,
    mask: Callable[[str], str] | None = None,
    control_flow: Collection[type[BaseException] | str] = (),
    max_value_bytes: int = _state.DEFAULT_VALUE_BYTES,
    max_buffer_bytes: int = 32 * 1024 * 1024,
    spool: str | os.PathLike[str] | None = None,
    exit_seconds: float = 3.0,
    global_provider: bool = True,
    instrument: bool | Collection[str] = True,
    share_content: bool = False,
    read_only_tools: Collection[str] = (),
    environment: str | None = None,
) -> None:
    """Start tracing. Calling it again with the same arguments does nothing; with others, it replaces the settings.

    Args:
        service: This program's name. Default: SPANLOOP_SERVICE, then OTEL_SERVICE_NAME.
        endpoint: The collector's base URL. Default: SPANLOOP_ENDPOINT, OpenTelemetry's variables, 127.0.0.1:4318.
        api_key: Sent as a bearer token. Default: SPANLOOP_API_KEY.
        version: This program's version. Default: SPANLOOP_VERSION.
        capture: False leaves out inputs, outputs and error messages, of every library. Default: SPANLOOP_CAPTURE.
        redact_secrets: Replace keys, tokens and passwords, known by their field's name or their shape.
        secret_keys: More names of fields whose values are replaced.
        pii: True, or some of "email", "phone", "card", "ssn" and "iban", to replace those too.
        mask: Your own function from text to text, run on all content after the above, in any thread.
        control_flow: Exception classes, or their names, that are not errors.
        max_value_bytes: Where an input, an output or an attribute is cut.
        max_buffer_bytes: How much may wait in memory. Beyond it, new spans are dropped and counted.
        spool: A directory where spans wait out an outage or a restart. Default: SPANLOOP_SPOOL.
        exit_seconds: The longest that exit, `shutdown` or a `flush=True` decorator waits for delivery.
        global_provider: False neither becomes OpenTelemetry's global provider nor listens to the host's.
        instrument: False, or names such as "openai", "langchain" and "threads", to patch only those.
        share_content: Give the exporters of the host's own provider the inputs and outputs too, redacted.
        read_only_tools: The names of tools that have no decorator and change nothing. Any other counts as a write.
        environment: Where this program runs, such as "production" or "staging". Default: SPANLOOP_ENVIRONMENT.
    """
    global _init_arguments
    given = dict(locals())
    api_key = api_key or os.environ.get("SPANLOOP_API_KEY")
    targets = _integrations.chosen(instrument)
    if not (1024 <= max_value_bytes <= 1024**2 and max_buffer_bytes >= 4096 and 0 <= exit_seconds <= 3600):
        raise ValueError("max_value_bytes is 1 KiB to 1 MiB, max_buffer_bytes 4 KiB or more, exit_seconds 0 to 3600")
    redactor = Redactor(
        secrets=redact_secrets,
        secret_keys=_as_tuple(secret_keys, ()),
        pii=_as_tuple(pii, PII),
        mask=mask,
        api_key=api_key,
    )
    with _lock:
        if given == _init_arguments:
            return
        _state.read_only_tools = _as_tuple(read_only_tools, ())
        resource = _resource(service, version, environment)
        delivery = _delivery(endpoint, api_key, spool, resource, redactor, max_buffer_bytes, exit_seconds)
        previous, _init_arguments = _state.delivery, given
        _state.capture = _capture_by_default() if capture is None else capture
        _state.control_flow = (control_flow,) if isinstance(control_flow, (str, type)) else tuple(control_flow)
        _privacy.active_redactor, _state.resource, _state.max_value_bytes = redactor, resource, max_value_bytes
        _state.delivery, _state.share_content = delivery, share_content
        _state.refresh()
        if delivery is not None:
            delivery.start()
            _connect(global_provider, targets)
        if previous is not None:
            previous.close()
        if delivery is not None:
            delivery.adopt_spool()


def flush(timeout: float = 5.0) -> bool:
    """Wait up to `timeout` seconds for the spans that have ended to reach the collector.

    Returns True only if they all did, and none has been dropped since the last flush.
    """
    delivery = _state.delivery
    return delivery is None or delivery.flush(min(timeout, threading.TIMEOUT_MAX))


def shutdown() -> bool:
    """Deliver what is waiting, within `exit_seconds`, and undo `init`'s settings. Returns what `flush` would.

    It runs by itself when the program exits.
    """
    global _init_arguments, _dropped_before_shutdown
    with _lock:
        delivery, _state.delivery, _init_arguments = _state.delivery, None, None
        _state.refresh()
        delivered = delivery is None or delivery.close()
        if delivery is not None:
            _dropped_before_shutdown = delivery.dropped
        _privacy.active_redactor, _state.resource, _state.capture, _state.control_flow = None, None, True, ()
        _state.max_value_bytes, _state.share_content, _state.read_only_tools = _state.DEFAULT_VALUE_BYTES, False, ()
        return delivered


def dropped_spans() -> int:
    """Return how many spans this process has lost since the latest `init`, to a full buffer or a refusal."""
    return _dropped_before_shutdown if _state.delivery is None else _state.delivery.dropped


def prepare_without_init() -> None:
    """Connect to the tracer provider and the instrumentors, so that a listener sees other libraries' spans."""
    with _lock:
        if _state.resource is None:
            _state.resource, _state.capture = _resource(None, None, None), _capture_by_default()
        if _state.delivery is None:
            given = _init_arguments or {}
            _connect(given.get("global_provider", True), _integrations.chosen(given.get("instrument", True)))


def _connect(global_provider: bool, targets: Collection[str]) -> None:
    if global_provider:
        try:
            _provider.join_global_provider()
        except Exception:
            handle_fault("joining the global tracer provider")
    elif not _state.owns_global_provider:
        _state.mirror_provider = None
    for target in targets:
        _integrations.switch_on(target)


def _delivery(
    endpoint: str | None,
    api_key: str | None,
    directory: str | os.PathLike[str] | None,
    resource: Resource,
    redactor: Redactor,
    max_bytes: int,
    exit_seconds: float,
) -> Any:
    from ._delivery import Delivery
    from ._spool import Spool

    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    transport, spool = _transport(endpoint, api_key), None
    if directory := directory or os.environ.get("SPANLOOP_SPOOL"):
        try:
            spool = Spool(directory)
        except OSError as error:  # a full or read-only disk is no reason for the program not to start
            logger.warning("spanloop cannot use its spool, and keeps spans in memory: %s", error)
    return Delivery(transport, resource, redactor, spool, max_bytes, exit_seconds)


def _transport(endpoint: str | None, api_key: str | None) -> Any:
    from ._destination import find_destination
    from ._transport import HttpTransport

    destination = find_destination(endpoint, api_key)
    if not destination.is_grpc:
        return HttpTransport(destination)
    from ._grpc import GrpcTransport

    return GrpcTransport(destination)


def _resource(service: str | None, version: str | None, environment: str | None) -> Resource:
    host = trace.get_tracer_provider()
    inherited = None if _state.owns_global_provider else getattr(host, "resource", None)
    ours = {
        "service.name": service or os.environ.get("SPANLOOP_SERVICE"),
        "service.version": version or os.environ.get("SPANLOOP_VERSION"),
        "deployment.environment.name": environment or os.environ.get("SPANLOOP_ENVIRONMENT"),
    }
    base = inherited if isinstance(inherited, Resource) else Resource.create()
    declared: dict[str, Any] = {_names.READ_ONLY_TOOLS: _state.read_only_tools} if _state.read_only_tools else {}
    return base.merge(Resource({key: str(value) for key, value in ours.items() if value} | declared))


def _capture_by_default() -> bool:
    # Any value but a clear yes turns it off: a misspelt "false" must not send content.
    return os.environ.get("SPANLOOP_CAPTURE", "").strip().lower() in ("", "1", "true", "yes", "on")


def _as_tuple(choice: bool | Collection[str], everything: Collection[str]) -> tuple[str, ...]:
    if isinstance(choice, bool):
        return tuple(everything) if choice else ()
    return (choice,) if isinstance(choice, str) else tuple(choice)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _state.delivery is not None:
        _state.delivery.reset()


def _at_exit() -> None:
    # Not shutdown: threads that still run must keep their privacy settings.
    if _state.delivery is not None:
        _state.delivery.close()


# Registered at import, so that it runs after the exit handlers that the program registers later.
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

# A forked child inherits the replay switch. A spawned one cannot, so it learns from the environment to fail closed.
if _replay.is_inherited():
    from ._interception import refuse_for_good

    refuse_for_good()
