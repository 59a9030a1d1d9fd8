"""Answers that may be too large to hold in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from tempfile import SpooledTemporaryFile

from fastapi import Response
from fastapi.responses import StreamingResponse

_MEMORY_BYTES = 2**20


def spooled(parts: Iterable[bytes], media_type: str, headers: Mapping[str, str] | None = None) -> Response:
    """Write an answer to a temporary file, and send that.

    So a failure halfway is an error and not a short file, and a slow reader keeps nothing in memory.
    """
    file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 (sending closes it)
    try:
        for part in parts:
            file.write(part)
    except BaseException:
        file.close()
        raise
    size = file.tell()
    file.seek(0)

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(_MEMORY_BYTES):
                yield chunk

    if size <= _MEMORY_BYTES:
        return Response(b"".join(chunks()), media_type=media_type, headers=headers)
    return StreamingResponse(chunks(), media_type=media_type, headers={**(headers or {}), "content-length": str(size)})
