"""Replacing secrets and personal data in text and in JSON values."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import Any

import orjson

from ._attachments import is_attachment
from ._guard import warn_once
from ._patterns import PII, REDACTED, SECRET_NAME_HINTS, SECRETS, is_secret_name, plain_name
from ._values import clean_text

_MIN_REMOVED_CHARS = 8  # a shorter secret could be an ordinary word elsewhere
_MAX_REMOVED = 16
_WORTH_REMEMBERING_CHARS = 64
_MAX_REMEMBERED = 50_000
_AS_NAME, _AS_ITEM, _AS_MESSAGE = 1, 2, 3  # the same characters may be clean in one role and not in another
_LONG_CHARS = 4096
_NEXT_MESSAGE = '},{"role":'
_RAREST_FIRST = "/@_-jzxkwbhcpgfmyvqudlrsniotae: "


class Redactor:
    """One set of redaction settings.

    Methods take `removed`, the values already removed by name from the same span. They add to it, and remove those
    values wherever else they appear, as in the message of the error that a bad key caused.
    """

    def __init__(
        self,
        *,
        secrets: bool = True,
        secret_keys: Collection[str] = (),
        pii: Collection[str] = (),
        mask: Callable[[str], str] | None = None,
        api_key: str | None = None,
    ) -> None:
        if unknown := set(pii) - set(PII):
            raise ValueError(f"pii has no pattern {sorted(unknown)[0]!r}; choose from {', '.join(PII)}")
        if mask is not None and not callable(mask):
            raise TypeError("mask must be a function from text to text")
        self._secrets = secrets
        self._keys = {plain_name(key) for key in secret_keys}
        self._mask = mask
        self._patterns = [*(SECRETS.values() if secrets else ()), *(PII[name] for name in pii)]
        known = [api_key or "", *(value for name, value in os.environ.items() if is_secret_name(name))]
        self._known = [value for value in known if secrets and len(value) >= 16 and not value.startswith("/")]
        hints = {hint for pattern in self._patterns for hint in pattern.hints}
        hints.update(SECRET_NAME_HINTS if secrets else ())
        self._skips_hints = bool(mask or secret_keys or "" in hints)
        # The hashes of texts and messages that held nothing to redact. A history repeats them in every call.
        self._clean: set[int] = set()
        # Finding one character is much faster than finding a word, so hints are grouped by their rarest character.
        self._hints: dict[str, list[str]] = {}
        for hint in sorted(hints - {""}):
            self._hints.setdefault(min(hint, key=_RAREST_FIRST.find), []).append(hint)

    def is_secret_field(self, name: str, value: Any, removed: list[str]) -> bool:
        """Tell whether a field's name marks its value as a secret. If so, add the value to `removed`."""
        if value is None or value == "" or isinstance(value, bool):
            return False
        named = self._secrets and is_secret_name(name)
        if named and isinstance(value, (int, float)) and name.lower().endswith(("token", "cookie", "cookies")):
            named = False  # a count or a price
        if not (named or (self._keys and {plain_name(name), plain_name(name.rpartition(".")[2])} & self._keys)):
            return False
        if isinstance(value, str) and len(value) >= _MIN_REMOVED_CHARS and len(removed) < _MAX_REMOVED:
            removed.append(value)
        return True

    def text(self, text: str, removed: list[str]) -> str:
        """Redact text. If it holds a JSON object or array, that is redacted field by field and stays valid."""
        # The user's mask may change its mind, and `removed` differs from span to span.
        if len(text) < _WORTH_REMEMBERING_CHARS or removed or self._mask:
            return self._text(text, removed)
        if (key := hash(text) if len(text) < _LONG_CHARS or text[0] not in "{[" else None) in self._clean:
            return text
        redacted = self._text(text, removed)
        if key is not None and redacted == text:
            self._remember(key)
        return redacted

    def _text(self, text: str, removed: list[str]) -> str:
        is_json = text[:1] in ("{", "[", '"')
        # Most messages of a long history are already known to be clean, so parsing it is quicker than searching it.
        is_history = is_json and len(text) >= _LONG_CHARS and '"content"' in text[:_LONG_CHARS]
        if not is_history and not self._may_need_redaction(text, removed):
            return text
        if is_history and not removed and not self._mask and self._is_clean_history(text):
            return text
        if is_json:
            try:
                value = orjson.loads(text)
                redacted = self.value(value, removed)
                return text if redacted == value else orjson.dumps(redacted).decode()
            except (ValueError, TypeError, RecursionError):  # not JSON, or nested too deep to follow
                pass
        if is_attachment(text):  # a chance match would only spoil the image
            return self._masked(text)
        return self._masked(self._without_matches(text, removed))

    def _is_clean_history(self, text: str) -> bool:
        """Tell, by parsing only its new messages, whether a history in compact JSON has nothing to redact.

        The separator cannot occur within a JSON string, where its quotes would be escaped.
        """
        first, *messages = text.split(_NEXT_MESSAGE)
        if len(messages) < 2:
            return False
        last = messages.pop()
        new = [message for message in messages if hash(message) ^ _AS_MESSAGE not in self._clean]
        try:
            rest = orjson.loads(_NEXT_MESSAGE.join([first, *new, last]))
            if self.value(rest, []) != rest:
                return False
        except (ValueError, TypeError, RecursionError):
            return False
        for message in new:
            self._remember(hash(message) ^ _AS_MESSAGE)
        return True

    def _item(self, item: Any, removed: list[str]) -> Any:
        """Redact one item of a list, which may be a message that an earlier call held too."""
        if type(item) is not dict or removed or self._mask:
            return self.value(item, removed)
        try:
            key = hash(orjson.dumps(item)) ^ _AS_ITEM
        except TypeError:
            return self.value(item, removed)
        if key in self._clean:
            return item
        if (redacted := self.value(item, removed)) == item:
            self._remember(key)
        return redacted

    def _remember(self, key: int) -> None:
        if len(self._clean) >= _MAX_REMEMBERED:
            self._clean.clear()
        self._clean.add(key)

    def value(self, value: Any, removed: list[str]) -> Any:
        if isinstance(value, str):
            return self.text(value, removed)
        if isinstance(value, dict):
            hidden = {key for key, item in value.items() if self.is_secret_field(key, item, removed)}
            return {
                self.label(key): REDACTED if key in hidden else self.value(item, removed) for key, item in value.items()
            }
        if isinstance(value, (list, tuple)):
            # Headers often come as pairs of name and value.
            if len(value) == 2 and _is_header_name(value[0]) and self.is_secret_field(value[0], value[1], removed):
                return [value[0], REDACTED] if isinstance(value, list) else (value[0], REDACTED)
            return type(value)([self._item(item, removed) for item in value])
        return value

    def label(self, text: str) -> str:
        """Redact a name. The user's mask is for content, and does not see it."""
        if (key := hash(text) ^ _AS_NAME) in self._clean:
            return text
        redacted = self._without_matches(text, []) if self._may_need_redaction(text, []) else text
        if redacted == text:
            self._remember(key)
        return redacted

    def _may_need_redaction(self, text: str, removed: list[str]) -> bool:
        if self._skips_hints or removed:
            return True
        lowered = text.lower()
        for char, hints in self._hints.items():
            if char in lowered:
                for hint in hints:
                    if hint in lowered:
                        return True
        return bool(self._known) and any(secret in text for secret in self._known)

    def _without_matches(self, text: str, removed: list[str]) -> str:
        for secret in (*self._known, *removed):
            text = text.replace(secret, REDACTED)
        lowered = text.lower()
        likely = (pattern for pattern in self._patterns if any(hint in lowered for hint in pattern.hints))
        parts, done = [], 0
        for start, end in sorted(span for pattern in likely for span in pattern.spans(text)):
            if start >= done:
                parts += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join(parts) + text[done:]

    def _masked(self, text: str) -> str:
        if self._mask is None:
            return text
        try:
            return clean_text(str.__str__(self._mask(text)))
        except Exception as error:  # its message may quote the text, so only its type is logged
            warn_once("spanloop's mask failed with %s; the text that it fails on is dropped", type(error).__name__)
            return REDACTED


def _is_header_name(name: Any) -> bool:
    return isinstance(name, str) and name.lower() in ("authorization", "cookie", "set-cookie", "x-api-key", "api-key")
