"""Results as documents, printed as terminal text, Markdown or HTML."""

from spanloop_evals._render.documents import Summary, SummaryTable, html, markdown, plain_text
from spanloop_evals._render.phrases import amount, counted, printable, some_of, with_interval

__all__ = [
    "Summary",
    "SummaryTable",
    "amount",
    "counted",
    "html",
    "markdown",
    "plain_text",
    "printable",
    "some_of",
    "with_interval",
]
