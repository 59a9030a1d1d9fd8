"""Images and files that are held as base64 text. Part of one is of no use, so each is kept whole or left out."""

from __future__ import annotations

import re

_DATA_URL = re.compile(r"data:([\w.+-]{1,64}/[\w.+-]{1,128})(?:;[\w=.-]{1,64}){0,4};base64,", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{1024}")
_WITHIN_TEXT = re.compile(rf"(?:{_DATA_URL.pattern}|(?<![A-Za-z0-9+/]))[A-Za-z0-9+/]{{1024,}}={{0,2}}", re.ASCII)
_LEFT_OUT = re.compile(r"<([\w.+/-]+), [\d,]+ kB, left out>")
# How the commonest formats begin in base64. Anthropic's and Gemini's parts hold that with no prefix.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "SUQz": "audio/mpeg",
    "UklGR": "application/x-riff",  # WebP and WAV
    "UEsDB": "application/zip",  # also Office's formats
}


def media_type_of(text: str) -> str | None:
    """Return the media type of text that is an attachment, or that stands for one which was left out."""
    if named := _DATA_URL.match(text) or _LEFT_OUT.fullmatch(text):
        return named[1]
    if not _BASE64.match(text):
        return None
    return next((name for start, name in _SIGNATURES.items() if text.startswith(start)), None)


def is_attachment(text: str) -> bool:
    """Tell whether text is nothing but an image or a file. Text that goes on after one has a space or a quote."""
    return len(text) > 1024 and media_type_of(text) is not None and " " not in text and '"' not in text


def left_out(attachment: str) -> str:
    """Return what is recorded in place of an attachment that is too large."""
    return f"<{media_type_of(attachment)}, {len(attachment) * 3 // 4000:,} kB, left out>"


def without_attachments(text: str) -> str:
    """Return the text with a mark in place of each image or file in it."""
    return _WITHIN_TEXT.sub(lambda found: left_out(found[0]) if media_type_of(found[0]) else found[0], text)
