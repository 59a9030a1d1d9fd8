"""What the detectors look for, and what they report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from spanloop_evals._data import preview
from spanloop_evals._issues.grouping import OTHER, Signature

Detector = Literal[
    "crash",
    "tool_error",
    "ignored_error",
    "loop",
    "empty_reply",
    "cut_off_reply",
    "refusal",
    "invalid_arguments",
    "invented_id",
    "invented_amount",
    "leaked_secret",
    "thumbs_down",
]


class About(NamedTuple):
    severity: int  # 1 minor, 2 moderate, 3 major, 4 critical
    headline: str
    is_default: bool = True


_ERROR = "error"  # the kind of all three, so that a tool's error is one issue whatever came of it
ERRORS: tuple[Detector, ...] = ("crash", "ignored_error", "tool_error")
DETECTORS: dict[Detector, About] = {
    "crash": About(3, "{} failed"),
    "tool_error": About(2, "{} failed"),
    "ignored_error": About(3, "{} failed"),
    "loop": About(2, "{} is called again and again, to no effect"),
    "empty_reply": About(3, "{} gives an empty reply"),
    "cut_off_reply": About(2, "The reply of {} is cut off at the token limit"),
    "refusal": About(2, "{} refuses to reply"),
    "invalid_arguments": About(2, "{} is called with invalid arguments"),
    "invented_id": About(3, "{} uses an id that no input or tool gave"),
    "invented_amount": About(2, "{} uses an amount that no input or tool gave", is_default=False),
    "leaked_secret": About(4, "The reply of {} holds a secret, or a value that was redacted"),
    "thumbs_down": About(2, "Users give {} a thumbs-down"),
}
DEFAULT_DETECTORS = [name for name, about in DETECTORS.items() if about.is_default]


class Finding(NamedTuple):
    detector: Detector
    where: str  # a tool, a step or the agent
    span_id: str | None
    message: str

    def signature(self, service: str | None) -> Signature:
        """Return what tells its issue from others. Only an error's wording does; other messages are just examples."""
        is_error = self.detector in ERRORS
        return Signature.of(
            "detector", _ERROR if is_error else self.detector, service, self.where, self.message if is_error else ""
        )


def headline(signature: Signature) -> str:
    """Say what failed and where, without quoting any message."""
    source, name, _, where = signature.place
    if not name:
        return f"Other failures of {source}s"
    if source == "detector":
        headlines: dict[str, str] = {key: about.headline for key, about in DETECTORS.items()}
        return headlines.get(name, "{} failed").format(where or "The agent")
    return f"{'The rule' if source == 'rule' else 'The score'} {name} fails" + (f" on {where}" if where else "")


def title_of(signature: Signature) -> str:
    if signature.pattern == OTHER:
        return headline(signature) + (", in other ways" if signature.place.name else "")
    said = signature.pattern.removeprefix("Error: ")
    return preview(f"{headline(signature)}: {said}" if said else headline(signature), 160)
