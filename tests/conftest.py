"""What holds for every test. It imports only the SDK, since tests/sdk also runs where nothing else is installed."""

import os
import sys

# Many images set this, and then every process that a test starts compiles all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
