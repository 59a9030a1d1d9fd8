"""Long texts, stored as pieces that are each kept once for their owner: a trace, or a dataset."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import orjson

from spanloop_collector.store.engine.batches import batches, in_portions
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._data import split_pieces

Pieces = dict[str, bytes]  # by hash

_INSERT_BYTES = 16 * 2**20


def add_pieces(text: bytes, pieces: Pieces) -> list[str]:
    """Add a text's pieces to a collection, and return their hashes in order."""
    hashes = []
    for piece in split_pieces(text):
        hashes.append(hash := hashlib.sha256(piece).hexdigest()[:32])
        pieces.setdefault(hash, piece)
    return hashes


@dataclass(frozen=True, slots=True)
class PieceTable:
    name: str
    owner: str  # the column

    def write(
        self, store: Store, project: str, by_owner: Mapping[str, Pieces], at_ns: int | None = None, since_ns: int = 0
    ) -> None:
        """Store the pieces that are not there yet. One that was stored before `since_ns` is stored again."""
        wanted = {(owner, hash): piece for owner, pieces in by_owner.items() for hash, piece in pieces.items()}
        held = self._select(store, project, wanted, "", f" AND received_ns >= {since_ns:d}")
        known = {(row["owner"], row["hash"]) for row in held}
        at_ns = at_ns or time.time_ns()
        columns = ["project", self.owner, "hash", "received_ns", "text"]
        lines = (orjson.dumps((project, *key, at_ns, wanted[key].decode())) for key in wanted if key not in known)
        for portion in in_portions(lines, len, _INSERT_BYTES):
            store.insert_encoded(self.name, b"\n".join(portion), columns)

    def read(self, store: Store, project: str, keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """Return the texts of pieces by owner and hash, leaving out those that are gone."""
        return {(row["owner"], row["hash"]): row["text"] for row in self._select(store, project, keys, ", text")}

    def _select(
        self, store: Store, project: str, keys: Iterable[tuple[str, str]], columns: str, condition: str = ""
    ) -> Iterable[dict[str, str]]:
        sql = f"""
            SELECT {self.owner} AS owner, hash{columns} FROM {self.name}
            PREWHERE project = {{project:String}} AND {self.owner} IN {{owners:Array(String)}}
                AND hash IN {{hashes:Array(String)}}{condition}"""
        for batch in batches(f"{owner}/{hash}" for owner, hash in keys):
            owners, _, hashes = zip(*(key.rpartition("/") for key in batch), strict=True)
            yield from store.query(sql, project=project, owners=sorted(set(owners)), hashes=sorted(set(hashes)))


OF_TRACES = PieceTable("contents", "trace_id")
OF_DATASETS = PieceTable("case_contents", "dataset")
