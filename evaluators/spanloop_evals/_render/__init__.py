"""Results as documents, printed as terminal text or Markdown."""

from spanloop_evals._render.documents import Summary, SummaryTable, markdown, plain_text
from spanloop_evals._render.phrases import counted, printable, some_of

__all__ = ["Summary", "SummaryTable", "counted", "markdown", "plain_text", "printable", "some_of"]
