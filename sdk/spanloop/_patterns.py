"""The patterns of secrets and personal data, shared by redaction and the leak checks.

Every expression runs in time linear in the text: each repeat is bounded, or can start only at the edge of a word.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

REDACTED = "[REDACTED]"


@dataclass(frozen=True)
class Pattern:
    """One kind of sensitive text. If the expression has groups, the last one that matched is the sensitive part."""

    expression: str
    hints: tuple[str, ...] = ("",)  # a match holds one of these, in lower case; far cheaper to look for
    confirm: Callable[[re.Match[str]], bool] | None = None
    any_case: bool = False  # match the text in lower case, which is many times faster than IGNORECASE

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        # ASCII, so that a key set directly against Chinese text still starts a word.
        return re.compile(self.expression, re.ASCII)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each sensitive part of the text."""
        if self.any_case:
            text = text.replace("İ", "i").lower()  # the one letter whose lower case is longer
        for match in self._compiled.finditer(text):
            if self.confirm is None or self.confirm(match):
                yield match.span(match.lastindex or 0)


_KINDS_OF_KEY = ("api", "access", "secret", "private", "signing", "encryption", "subscription", "auth", "master")
_AFTER_A_KIND = "|".join(f"(?<={kind}key)|(?<={kind}[ _-]key)" for kind in _KINDS_OF_KEY)
_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|authorization|cookie|credential"
    rf"|(?:{'|'.join(_KINDS_OF_KEY)})key)s?$"
    r"|(?<!page)(?<!next)(?<!continuation)(?<!pagination)(?<!first)(?<!per)(?<!eos)(?<!bos)(?<!pad)(?<!stop)token$"
)
SECRET_NAME_HINTS = ("key", "token", "secret", "pass", "auth", "cookie", "credential")


def plain_name(name: str) -> str:
    """Return a name in lower case without punctuation, so that `X-Api-Key`, `apiKey` and `api_key` are equal."""
    return re.sub(r"[\W_]+", "", name.lower())


@lru_cache(maxsize=4096)
def _is_secret_ending(ending: str) -> bool:
    return _SECRET_NAME.search(plain_name(ending)) is not None


def is_secret_name(name: str) -> bool:
    """Tell whether a field of this name holds a secret: `api_key` does, `max_tokens` and `page_token` do not."""
    return _is_secret_ending(name[-40:])


def _assigns_secret(match: re.Match[str]) -> bool:
    value = match[match.lastindex or 0]
    if value.startswith(REDACTED[:-1].lower()) or not is_secret_name(
        match.string[max(0, match.start() - 20) : match.end(1)]
    ):
        return False
    if match[3] or match[4]:
        return True
    if _is_source_code(match):
        return False
    if match[2] == "=":
        return value not in ("none", "null", "true", "false")
    # After a colon it may be prose: "Reset your password: open Settings".
    return len(value) >= 16 or (len(value) >= 6 and not value.rstrip(".!?:").isalpha())


_CODE = re.compile(
    r"[a-z_][a-z_\d]*(?:\.[a-z_][a-z_\d]*)*(?:\((?:[^\n)]{0,200}\)|\r?\n)|\[[^\n\]]{0,200}\])"  # a call or an index
    r"|(?:self|this|cls|os|process|settings|config|args|request)\.[a-z_]"
    r"|(?:await|new|lambda|yield) |\$\{[a-z_]|\$\("
)
_VARIABLE = re.compile(r"\$?(?:[a-z]+[._]+)*([a-z]+)")


def _is_source_code(match: re.Match[str]) -> bool:
    """Tell whether an unquoted value is an expression that gives the secret, and so not the secret itself."""
    if _CODE.match(match.string, match.start(5), match.start(5) + 400):
        return True
    variable = _VARIABLE.fullmatch(match[5][:100])  # as in `api_key=api_key` and `token = new_token`
    return variable is not None and variable[1] == match[1]


def _is_not_a_word(match: re.Match[str]) -> bool:
    value = match[1].rstrip(".")
    return len(value) >= 20 or not value.isalpha()


def _is_card(match: re.Match[str]) -> bool:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0  # Luhn


def _is_iban(match: re.Match[str]) -> bool:
    code = match[0].replace(" ", "")
    return len(code) >= 15 and int("".join(str(int(char, 36)) for char in code[4:] + code[:4])) % 97 == 1


SECRETS: dict[str, Pattern] = {
    "api_key": Pattern(
        r"(?<![A-Za-z0-9])(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|gsk_\w{20,}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})",
        ("sk-", "k_", "aiza", "hf_"),
    ),
    "aws_key": Pattern(r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b", ("akia", "asia")),
    "github_token": Pattern(
        r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_")
    ),
    "slack_token": Pattern(r"\bxox[abeprs]-[A-Za-z0-9-]{10,}", ("xox",)),
    "jwt": Pattern(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", ("eyj",)),
    "private_key": Pattern(
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END [A-Z ]{0,50}-----|\Z)", ("key",)
    ),
    "bearer": Pattern(r"\b(?i:bearer) +([\w.~+/=-]{8,})", ("bearer",), _is_not_a_word),
    "url_password": Pattern(r"://[^\s/:@\"']{0,256}:(?!\[REDACTED\])([^\s/\"']{1,256})@", ("://",)),
    "url_key": Pattern(
        r"[?&](?i:key|sig|signature|x-amz-signature|x-goog-signature)=([\w%.~+/=-]{8,})", ("key", "sig")
    ),
    "cookie": Pattern(r"(?i)\bcookie: ([\w.-]{1,128}=[^\r\n\"']*)", ("cookie",)),
    "assignment": Pattern(
        rf"(key(?:{_AFTER_A_KIND})|token|secret|pass(?:word|wd|phrase)|authorization|cookie|credentials?)"
        r"\\?[\"']? {0,3}([:=])(?!=) {0,3}"
        r"(?:\\?\"([^\"\\\n]{1,4096})|'([^'\n]{1,4096})|(?:(?:bearer|basic|token) )?([^\s\"'&,;)\]}{\\]{1,4096}))",
        ("key", "token", "secret", "passw", "passp", "authorization", "cookie", "credential"),
        _assigns_secret,
        any_case=True,
    ),
}

PII: dict[str, Pattern] = {
    "email": Pattern(r"(?<![\w.%+-])[\w.%+-]{1,64}@(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}\b", ("@",)),
    "card": Pattern(
        r"(?<![\w-])(?<!\d\.)[2-6]\d{3}(?:\d{10,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})(?!\w|-\d)", confirm=_is_card
    ),
    "iban": Pattern(r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", confirm=_is_iban),
    "ssn": Pattern(r"(?<![\w-])(?!000|666|9)\d{3}-(?!00)\d{2}-(?!0000)\d{4}(?![\w-])", ("-",)),
    # A bare run of digits is more often an order number, so a phone number needs its plus sign or its punctuation.
    "phone": Pattern(
        r"(?<![\w+.-])(?:\+[1-9](?:[ .()-]{0,2}\d){7,14}"
        r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?!\w|-\d)"
    ),
}
