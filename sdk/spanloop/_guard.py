"""Handling faults in the SDK itself: each is logged once, and the host program continues."""

from __future__ import annotations

import logging
import os

logger = logging.getLogger("spanloop")

strict = os.environ.get("_SPANLOOP_STRICT") == "1"  # set by spanloop's own tests, so that the guard hides no bug
_logged: set[str] = set()


def handle_fault(activity: str) -> None:
    """Log the current exception, or raise it again in strict mode. Call this from an `except Exception` block."""
    if strict:
        raise
    if activity not in _logged:
        _logged.add(activity)
        logger.warning("spanloop failed while %s; the program is not affected", activity, exc_info=True)


def warn_once(message: str, *args: object) -> None:
    if message not in _logged:
        _logged.add(message)
        logger.warning(message, *args)
