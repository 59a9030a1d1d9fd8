"""An agent's Markdown as HTML. Its own HTML stays text, an image is never fetched, and a link shows where it leads."""

from __future__ import annotations

import re
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

MAX_CHARACTERS = 10_000

_MARKS = re.compile(r"\*\*\S|`|^\s{0,3}(#{1,6} |[-*] |\d+\. |> |\|)|\]\(", re.MULTILINE)
_PARSER = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}).disable("image")
_PARSER.validateLink = lambda url: url.lower().startswith(("https://", "http://", "mailto:"))  # type: ignore[method-assign]


def rendered(text: Any) -> Markup | None:
    """Return the HTML of a text that looks like Markdown and is not too long, or else None."""
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS or not _MARKS.search(text):
        return None
    blocks = _PARSER.parse(text)
    for block in blocks:
        block.attrs.pop("style", None)  # a table's alignment, which the content security policy would refuse
        block.tag = "h4" if block.type.startswith("heading") else block.tag  # the page has its own outline
        url = ""
        for token in block.children or ():
            if token.type == "link_open":
                url, token.attrs["rel"] = str(token.attrs["href"]), "noreferrer nofollow"
            elif token.type == "link_close":
                token.type, token.content = "html_inline", f'</a> <span class="muted small">({escape(url[:80])})</span>'
    return Markup(_PARSER.renderer.render(blocks, _PARSER.options, {}))
