"""What holds for every test. It imports only the SDK, since tests/sdk also runs where nothing else is installed."""

import gc
import os
import sys

import pytest

from spanloop import _guard

# A fault in the SDK is raised, and not just logged, here and in every process that a test starts.
_guard.strict = True
os.environ["_SPANLOOP_STRICT"] = "1"

# Many images set this, and then every process that a test starts compiles all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # everything is imported by now, and each full collection would walk through it again
