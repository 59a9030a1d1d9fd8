import itertools
import json
import threading
import zipfile
from contextlib import closing

import pytest

from spanloop_collector.store import StoreError
from spanloop_collector.store.admin.backups import MANIFEST, back_up, restore
from spanloop_collector.store.opening import open_store
from tests.collector.filled_store import contents, fill
from tests.harness import cli, new_trace_id, serving, span, wait_for
from tests.stores import new_database


@pytest.fixture(scope="module")
def data(fresh_place):
    return fresh_place()["data"]


@pytest.fixture(scope="module")
def saved(data, tmp_path_factory):
    """A backup of a stopped store, and what the store held."""
    file, database = tmp_path_factory.mktemp("backup") / "store.zip", new_database()
    with closing(open_store(data, database=database)) as store:
        fill(store)
        held = contents(store)
    back_up(data, file, database)
    return file, held


def test_a_restored_store_has_every_row_and_is_never_overwritten(data, saved):
    (file, held), database = saved, new_database()
    assert restore(file, data, database)["spans"] == 30
    with pytest.raises(StoreError, match="already holds data"):
        restore(file, data, database)
    with closing(open_store(data, database=database)) as store:
        assert contents(store) == held
    assert file.stat().st_mode & 0o077 == 0
    assert not list(data.glob("*.snapshot-*")) and not list((data / "clickhouse" / "shadow").glob("test_*"))


def test_a_backup_under_writes_is_one_moment_of_every_table(data, tmp_path):
    database, copy, stop = new_database(), new_database(), threading.Event()
    with closing(open_store(data, database=database)) as store:

        def write():  # each feedback row before its deletions row, and feedback is frozen first
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                store.insert("feedback", [{"given_ns": number}])
                store.insert("deletions", [{"at_ns": number}])

        writer = threading.Thread(target=write)
        writer.start()
        try:
            wait_for(lambda: store.query("SELECT 1 FROM deletions"))
            back_up(data, tmp_path / "live.zip", database)
        finally:
            stop.set()
            writer.join()
    rows = restore(tmp_path / "live.zip", data, copy)
    assert 0 < rows["deletions"] <= rows["feedback"] <= rows["deletions"] + 1


def test_a_damaged_backup_leaves_nothing_to_serve_and_a_good_one_mends_that(data, saved, tmp_path):
    (file, held), database = saved, new_database()
    with zipfile.ZipFile(file) as archive:
        last = max((item for item in archive.infolist() if item.file_size > 500), key=lambda item: item.header_offset)
    damaged = bytearray(file.read_bytes())
    damaged[last.header_offset + 400] ^= 1
    (tmp_path / "damaged.zip").write_bytes(damaged)
    with pytest.raises(StoreError, match="is damaged"):
        restore(tmp_path / "damaged.zip", data, database)
    with pytest.raises(StoreError, match="did not finish"):
        open_store(data, database=database)
    restore(file, data, database)
    with closing(open_store(data, database=database)) as store:
        assert contents(store) == held


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "later release"),
        ({"store_format": 999}, "later release"),
        ({"parts": None}, "not a spanloop backup"),
        ({"parts": {"spans": ["../elsewhere"]}}, "does not know"),
        ({"parts": {"other": []}}, "does not know"),
        ({"parts": {"spans": ["202601_1_1_0"]}}, "is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(data, tmp_path, change, cause):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr(MANIFEST, json.dumps({"format": 1, "store_format": 1, "taken_ns": 1, "parts": {}, **change}))
    with pytest.raises(StoreError, match=cause):
        restore(tmp_path / "odd.zip", data, new_database())


def test_wrong_paths_are_named(data, saved, tmp_path):
    file, database = saved[0], new_database()
    (tmp_path / "cut.zip").write_bytes(file.read_bytes()[:5000])
    with pytest.raises(StoreError, match="is damaged, or is not a spanloop backup"):
        restore(tmp_path / "cut.zip", data, database)
    with pytest.raises(StoreError, match="No such file"):
        restore(tmp_path / "absent.zip", data, database)
    with pytest.raises(StoreError, match="there is no spanloop store"):
        back_up(tmp_path, tmp_path / "new.zip")
    with closing(open_store(data, database=database)):
        with pytest.raises(StoreError, match="exists; name a new file"):
            back_up(data, file, database)
        with pytest.raises(StoreError, match="cannot back up to"):
            back_up(data, tmp_path / "absent" / "new.zip", database)


def test_the_commands_copy_a_collector_that_is_serving(tmp_path):
    trace_id = new_trace_id()
    with serving(tmp_path) as api:
        api.send(span(trace_id), span(trace_id, 2, 1))
        before = api.get(f"/traces/{trace_id}")
        assert cli("backup", "night.zip", cwd=tmp_path).stdout.startswith("Saved .spanloop to night.zip")
        api.send(span(new_trace_id()))
    assert cli("restore", "night.zip", "--data", "again", cwd=tmp_path).returncode == 0
    with serving(tmp_path, "--data", "again") as api:
        assert api.get(f"/traces/{trace_id}") == before
        api.send(span(new_trace_id()))
        assert api.get("/stats")["traces"] == 2
