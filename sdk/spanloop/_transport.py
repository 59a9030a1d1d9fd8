"""Sending one OTLP/HTTP request, and reading its reply.

The stock HTTP exporter is not used: it retries within the call, where no deadline can reach it, and tells its caller
neither why a batch failed nor how many of its spans were rejected.
"""

from __future__ import annotations

import gzip
import re
import ssl
import time
import urllib.request
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http.client import HTTPException
from typing import Protocol
from urllib.parse import urlsplit

from ._destination import Destination, otel_variable
from ._guard import warn_once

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


class Transport(Protocol):
    url: str

    def send(self, body: bytes, spans: int) -> Reply: ...


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self.url, self._timeout = destination.url, destination.timeout_seconds
        self._headers = {"user-agent": "spanloop", **destination.headers, "content-type": "application/x-protobuf"}
        self._withheld_key = destination.withheld_key
        if otel_variable("COMPRESSION").lower() == "gzip":
            self._headers["content-encoding"] = "gzip"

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
        if status == 401 and self._withheld_key:
            if 'realm="spanloop"' in headers.get("www-authenticate", ""):
                self._headers, self._withheld_key = self._headers | self._withheld_key, {}
                return Reply("it asks for the API key", retry=True)
            warn_of_withheld_key()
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
            tls = ssl.create_default_context(cafile=otel_variable("CERTIFICATE") or None)
            if certificate := otel_variable("CLIENT_CERTIFICATE"):
                tls.load_cert_chain(certificate, otel_variable("CLIENT_KEY") or None)
            opener.add_handler(urllib.request.HTTPSHandler(context=tls))
        return opener


def warn_of_withheld_key() -> None:
    warn_once(
        "spanloop keeps its API key from an endpoint that only OpenTelemetry's variables name. "
        "If that is your collector, set SPANLOOP_ENDPOINT to it too."
    )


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
