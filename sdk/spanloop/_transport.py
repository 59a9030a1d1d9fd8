"""Sending one OTLP/HTTP request, and reading its reply.

The stock exporter is not used: it retries within the call, where no deadline can reach it, and tells its caller
neither why a batch failed nor how many of its spans were rejected.
"""

from __future__ import annotations

import gzip
import os
import re
import ssl
import time
import urllib.request
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http.client import HTTPException
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
_PATH = "/v1/traces"
_RETRYABLE = (429, 502, 503, 504)  # the OTLP specification allows no others
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_REPLY_BYTES = 64 * 1024


@dataclass(frozen=True)
class Reply:
    problem: str = ""
    retry: bool = False
    retry_after: float = 0
    unreachable: bool = False
    rejected: int = 0  # spans that the collector will never take


class Transport:
    def __init__(self, endpoint: str | None, api_key: str | None) -> None:
        self.url = _url(endpoint)
        self._headers = dict(parse_env_headers(_variable("HEADERS"), liberal=True))
        self._headers["content-type"] = "application/x-protobuf"
        self._headers.setdefault("user-agent", "spanloop")
        if api_key:
            if not re.fullmatch(r"[ -~]+", api_key := api_key.strip()):
                raise ValueError("api_key holds a character that cannot go in an HTTP header")
            self._headers["authorization"] = f"Bearer {api_key}"
        if _variable("COMPRESSION").lower() == "gzip":
            self._headers["content-encoding"] = "gzip"
        try:
            self._timeout = float(_variable("TIMEOUT") or 10)  # seconds, as OpenTelemetry's Python exporter reads it
        except ValueError:
            raise ValueError("OTEL_EXPORTER_OTLP_TIMEOUT is not a number of seconds") from None

    def send(self, body: bytes, spans: int) -> Reply:
        if "content-encoding" in self._headers:
            body = gzip.compress(body, compresslevel=1)
        try:
            with self._opener.open(urllib.request.Request(self.url, body, self._headers), timeout=self._timeout) as got:
                status, headers, content = got.status, got.headers, got.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            return Reply(
                str(reason) or repr(reason), retry=True, unreachable=isinstance(reason, ConnectionRefusedError)
            )
        if status in _RETRYABLE:
            return Reply(f"HTTP {status}", retry=True, retry_after=_seconds(headers.get("retry-after", "")))
        if not 200 <= status < 300:
            return Reply(f"HTTP {status}" + (", check the API key" if status in (401, 403) else ""), rejected=spans)
        return _accepted(content, spans) if content else Reply()

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """Build an opener that follows no redirect, which would take the key elsewhere and lose the body."""
        opener, parts = urllib.request.OpenerDirector(), urlsplit(self.url)
        if parts.hostname not in ("127.0.0.1", "localhost", "::1"):
            opener.add_handler(urllib.request.ProxyHandler(urllib.request.getproxies_environment()))
        opener.add_handler(urllib.request.HTTPHandler())
        if parts.scheme == "https":
            tls = ssl.create_default_context(cafile=_variable("CERTIFICATE") or None)
            if certificate := _variable("CLIENT_CERTIFICATE"):
                tls.load_cert_chain(certificate, _variable("CLIENT_KEY") or None)
            opener.add_handler(urllib.request.HTTPSHandler(context=tls))
        return opener


def _variable(name: str) -> str:
    specific, general = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}{name}", "").strip() for part in ("TRACES_", ""))
    return specific or general


def _url(endpoint: str | None) -> str:
    base = (endpoint or os.environ.get("SPANLOOP_ENDPOINT", "")).strip()
    url = "" if base else os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    if not url:
        url = (base or _variable("ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/").removesuffix(_PATH) + _PATH
    parts = urlsplit(url)
    if parts.username is not None:
        raise ValueError("the endpoint holds a user name; pass api_key or set OTEL_EXPORTER_OTLP_HEADERS instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[^!-~]", url):
        raise ValueError(f"the endpoint must be a URL such as {DEFAULT_ENDPOINT}, not {url.removesuffix(_PATH)!r}")
    return url


def _seconds(retry_after: str) -> float:
    """Return the seconds to wait from a Retry-After header, which is a number or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        seconds = float(retry_after)
    else:
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(retry_after)) else 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS)


def _accepted(content: bytes, spans: int) -> Reply:
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    if content.lstrip().startswith(b"<"):
        return Reply("it answered with a web page, so it is not an OTLP endpoint", rejected=spans)
    try:
        partial = ExportTraceServiceResponse.FromString(content).partial_success
    except Exception:  # some backends answer protobuf with JSON
        return Reply()
    return Reply(f"it rejected them: {partial.error_message[:300]!r}", rejected=min(partial.rejected_spans, spans))
