"""A document of lines and tables, as terminal text, Markdown or HTML. Its text is untrusted."""

from __future__ import annotations

import io
import re
import shutil
from dataclasses import dataclass, field
from html import escape

from rich import box
from rich.console import Console
from rich.table import Table

_MOST_ROWS = 30
_MOST_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class SummaryTable:
    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, slots=True)
class Summary:
    """A result laid out for a person to read."""

    title: str
    lines: list[str]
    sections: list[SummaryTable]
    notes: list[str] = field(default_factory=list)


def _one_line(text: str) -> str:
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", " ".join(text.split()))
    return line if len(line) <= _MOST_CHARACTERS else line[: _MOST_CHARACTERS - 1] + "…"


def _shown(section: SummaryTable) -> list[list[str]]:
    rest = len(section.rows) - _MOST_ROWS
    more = [[f"and {rest:,} more", *[""] * (len(section.headers) - 1)]] if rest > 0 else []
    return [[_one_line(cell) for cell in row] for row in section.rows[:_MOST_ROWS]] + more


def plain_text(document: Summary) -> str:
    out = io.StringIO()
    width = shutil.get_terminal_size((120, 24)).columns
    console = Console(file=out, width=width, markup=False, emoji=False, color_system=None, force_jupyter=False)
    out.write("\n".join(map(_one_line, [document.title, *document.lines])) + "\n")
    for section in document.sections:
        if section.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for header in section.headers:
                table.add_column(header, overflow="fold")
            for row in _shown(section):
                table.add_row(*row)
            console.print("", table)
    out.write("\n" + "\n".join(map(_one_line, document.notes)))
    return "\n".join(line.rstrip() for line in out.getvalue().rstrip().split("\n"))


def markdown(document: Summary) -> str:
    blocks = [f"### {_escaped(document.title)}", "\n".join(f"- {_escaped(line)}" for line in document.lines)]
    for section in document.sections:
        if section.rows:
            cells = [[_escaped(cell) for cell in row] for row in _shown(section)]
            rows = [section.headers, ["---"] * len(section.headers), *cells]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    blocks.append("\n".join(f"- {_escaped(note)}" for note in document.notes))
    return "\n\n".join(blocks).rstrip() + "\n"


def html(document: Summary) -> str:
    """Return the document for a notebook, which styles it. The classes keep MathJax from reading dollars as maths."""

    def each(tag: str, texts: list[str], style: str = "") -> str:
        return "".join(f"<{tag}{style}>{escape(_one_line(text))}</{tag}>" for text in texts)

    left = ' style="text-align: left"'
    parts = [each("h3", [document.title]), f"<ul>{each('li', document.lines)}</ul>"]
    for section in document.sections:
        if section.rows:
            rows = "".join(f"<tr>{each('td', row, left)}</tr>" for row in _shown(section))
            parts.append(
                f"<table><thead><tr>{each('th', section.headers, left)}</tr></thead><tbody>{rows}</tbody></table>"
            )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{each("p", document.notes)}</div>'


def _escaped(text: str) -> str:
    # A word joiner after "@" keeps a pull request comment from notifying whoever the text names.
    return re.sub(r"[\\`*\[\]<>|&~#$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", _one_line(text)).replace("@", "@&#8288;")
