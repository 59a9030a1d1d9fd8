"""The console script. It is installed whatever the extras, so it needs only the standard library."""

from __future__ import annotations

import sys

from spanloop_collector.extras import install_hint


def main() -> None:
    try:
        from spanloop_collector.app import run
    except ModuleNotFoundError as error:
        extra = "collector" if sys.argv[1:2] in (["serve"], ["worker"], ["demo"]) else "evals"
        print(f"spanloop: {install_hint(extra, error)}", file=sys.stderr)
        sys.exit(2)
    run()
