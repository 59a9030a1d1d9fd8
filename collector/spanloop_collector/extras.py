"""What to tell a user whose install lacks an extra."""

from __future__ import annotations


def install_hint(extra: str, error: ModuleNotFoundError) -> str:
    return f'this command needs {error.name}: pip install "spanloop[{extra}]" (in a clone: pip install ".[{extra}]")'
