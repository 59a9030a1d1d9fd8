"""Where spans go, and with which credentials, from `init`'s arguments and the environment.

OpenTelemetry's variables may describe the host's own backend. Its headers must then not reach our collector, nor our
key that backend.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from ._guard import warn_once

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
_DEFAULT_GRPC_ENDPOINT = "http://127.0.0.1:4317"
_PATH = "/v1/traces"
_DEFAULT_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class Destination:
    url: str
    is_grpc: bool
    headers: dict[str, str]
    withheld_key: dict[str, str]  # the header with our key, if the endpoint has yet to show that it is a collector
    timeout_seconds: float | None


def find_destination(endpoint: str | None, api_key: str | None) -> Destination:
    """Return the destination, or raise ValueError if the endpoint or the key cannot be used."""
    ours = (endpoint or os.environ.get("SPANLOOP_ENDPOINT", "")).strip()
    theirs = otel_variable("ENDPOINT")
    variables_apply = not ours or (bool(theirs) and _address(ours) == _address(theirs))
    is_grpc = otel_variable("PROTOCOL").lower() == "grpc" and (variables_apply or _address(ours).endswith(":4317"))
    if is_grpc and not _has_grpc_exporter():
        warn_once("spanloop sends over HTTP, not gRPC. To use gRPC, run: pip install 'spanloop[grpc]'")
        is_grpc = False
    headers = _headers(otel_variable("HEADERS")) if variables_apply else {}
    key = _key_header(api_key)
    own_headers = _headers(os.environ.get("SPANLOOP_HEADERS", ""))
    if ours or not theirs:
        headers, key = headers | own_headers | key, {}
    url = _checked((ours or theirs or _DEFAULT_GRPC_ENDPOINT) if is_grpc else _http_url(ours, theirs), is_grpc)
    return Destination(url, is_grpc, headers, key, _timeout_seconds())


def otel_variable(name: str) -> str:
    """Return a setting of OpenTelemetry's exporter: the one for traces, or else the general one."""
    specific, general = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}{name}", "").strip() for part in ("TRACES_", ""))
    return specific or general


def _has_grpc_exporter() -> bool:
    try:
        return find_spec("opentelemetry.exporter.otlp.proto.grpc") is not None
    except ModuleNotFoundError:  # no exporter at all is installed
        return False


def _headers(text: str) -> dict[str, str]:
    return dict(parse_env_headers(text, liberal=True))


def _key_header(api_key: str | None) -> dict[str, str]:
    if not api_key:
        return {}
    if not re.fullmatch(r"[ -~]+", api_key := api_key.strip()):
        raise ValueError("api_key holds a character that cannot go in an HTTP header")
    return {"authorization": f"Bearer {api_key}"}


def _address(url: str) -> str:
    """Return the host and port of a URL, which for gRPC may have no scheme."""
    return url.split("://")[-1].partition("/")[0].lower()


def _http_url(ours: str, theirs: str) -> str:
    if not ours and os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
        return theirs  # this variable holds the whole URL
    return (ours or theirs or DEFAULT_ENDPOINT).rstrip("/").removesuffix(_PATH) + _PATH


def _checked(url: str, is_grpc: bool) -> str:
    parts = urlsplit(f"http://{url}" if is_grpc and "://" not in url else url)
    if parts.username is not None:
        raise ValueError("the endpoint holds a user name; pass api_key or set SPANLOOP_HEADERS instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[^!-~]", url):
        raise ValueError(f"the endpoint must be a URL such as {DEFAULT_ENDPOINT}, not {url.removesuffix(_PATH)!r}")
    return url


def _timeout_seconds() -> float | None:
    """Return the time limit of a request. Zero means none, and what cannot be read is ignored, as specified.

    The specification counts milliseconds and OpenTelemetry's Python exporter counts seconds, so the size decides.
    """
    text = otel_variable("TIMEOUT")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        if text:
            warn_once("spanloop ignores OTEL_EXPORTER_OTLP_TIMEOUT, since %.20r is not a number", text)
        return _DEFAULT_TIMEOUT_SECONDS
    number = float(text)
    return number / 1000 if number >= 1000 else number or None
