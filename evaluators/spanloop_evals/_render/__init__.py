"""Results as documents, printed as terminal text or Markdown."""

from spanloop_evals._render.documents import Document, Section, markdown, plain_text
from spanloop_evals._render.phrases import counted, printable, some_of

__all__ = ["Document", "Section", "counted", "markdown", "plain_text", "printable", "some_of"]
