"""Records that wait for others, which may come later or in another file. They wait on disk."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Any


class Waiting:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a private file, gone when it is closed
        self._database.execute("CREATE TABLE waiting (key TEXT, value BLOB)")

    def add(self, key: str, value: Any) -> None:
        self._database.execute("INSERT INTO waiting VALUES (?, ?)", (key, pickle.dumps(value)))

    def groups(self) -> Iterator[list[Any]]:
        """Yield the values of each key together, in the order in which they were added."""
        rows = self._database.execute("SELECT key, value FROM waiting ORDER BY key, rowid")
        for _, group in groupby(rows, lambda row: row[0]):
            yield [pickle.loads(value) for _, value in group]

    def close(self) -> None:
        self._database.close()
