"""Our styles and scripts, and the script that Plotly's Python package ships."""

from __future__ import annotations

import gzip
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_PLOTLY = distribution("plotly")  # found without being imported
_PLOTLY_SCRIPT = Path(str(_PLOTLY.locate_file("plotly/package_data/plotly.min.js")))

PLOTLY_URL = f"/static/plotly-{_PLOTLY.version}.js"


class _Revalidated(StaticFiles):
    """Makes browsers revalidate each file, so that an upgrade never pairs new pages with old scripts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update({"cache-control": "no-cache", "x-content-type-options": "nosniff"})
        return response


def install(app: FastAPI) -> None:
    app.get(PLOTLY_URL, include_in_schema=False)(_plotly)
    app.mount("/static", _Revalidated(directory=Path(__file__).with_name("static")))


def _plotly(request: Request) -> Response:
    headers = {"cache-control": "public, max-age=31536000, immutable", "vary": "accept-encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_packed_plotly(), headers={**headers, "content-encoding": "gzip"}, media_type="text/javascript")
    return Response(gzip.decompress(_packed_plotly()), headers=headers, media_type="text/javascript")


@cache
def _packed_plotly() -> bytes:
    return gzip.compress(_PLOTLY_SCRIPT.read_bytes(), 6)


@cache
def plotly_map_styles() -> list[str]:
    """Return the ids of elements that keep Plotly from adding inline styles for maps, which our policy refuses."""
    return re.findall(r'document\.getElementById\("([0-9a-f]{64})"\)', _PLOTLY_SCRIPT.read_text(encoding="utf-8"))
