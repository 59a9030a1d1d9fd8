"""Every acknowledged span is there, once, whatever happens next."""

import asyncio
import gzip
import itertools
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest

from spanloop_collector.http.serving import PromptHeaders
from spanloop_collector.ingest import receiver, uploads, writer
from spanloop_collector.ingest.limits import MAX_PENDING_BYTES
from spanloop_collector.store.traces import writing
from spanloop_collector.store.traces.encoding import Encoded
from tests.harness import PROTOBUF, Api, cli, new_trace_id, request, serving, span, wait_for

SPANS = 20
USAGE = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}


def batch(trace_id):
    return request([span(trace_id, number, attributes=USAGE) for number in range(1, SPANS + 1)])


@contextmanager
def senders(url, count=6):
    """Send until the collector goes away. Gives the growing list of acknowledged traces."""
    acknowledged, done = [], threading.Event()

    def send():
        http = Api(url).http
        while not done.is_set():
            trace_id = new_trace_id()
            try:
                status = http.post("/v1/traces", content=batch(trace_id), headers=PROTOBUF).status_code
            except httpx.TransportError:
                return
            assert status in (200, 503)
            acknowledged.extend([trace_id] if status == 200 else [])

    with ThreadPoolExecutor(count) as pool:
        jobs = [pool.submit(send) for _ in range(count)]
        try:
            yield acknowledged
        finally:
            done.set()
    for job in jobs:
        job.result()


def stored(api):
    found, cursor = {}, ""
    while cursor is not None:
        page = api.get("/traces", limit=1000, cursor=cursor)
        found |= {item["trace_id"]: item["span_count"] for item in page["items"]}
        cursor = page["next_cursor"]
    return found


def test_signals_under_load_lose_nothing(tmp_path):
    promised = []
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        with serving(tmp_path) as api, senders(api.url) as acknowledged:
            wait_for(lambda: len(acknowledged) > 60)
            api.process.send_signal(number)
            code = api.process.wait(60)
        promised += acknowledged
        assert number == signal.SIGKILL or (code, "Traceback" in api.log.read_text()) == (0, False)
    with serving(tmp_path) as api:
        assert stored(api).items() >= dict.fromkeys(promised, SPANS).items()


def test_a_request_in_flight_at_sigterm_is_finished(tmp_path):
    trace_id = new_trace_id()
    body = batch(trace_id)
    with serving(tmp_path) as api, upload(api, len(body)) as link:
        link.sendall(body[:100])
        wait_for(lambda: "pending_bytes 100.0" in api.http.get("/metrics").text)
        api.process.terminate()
        wait_for(lambda: refuses(link.getpeername()))
        link.sendall(body[100:])
        assert link.recv(100).startswith(b"HTTP/1.1 200")
        api.process.wait(60)
    with serving(tmp_path) as api:
        assert stored(api) == {trace_id: SPANS}


def refuses(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


def upload(api, size, path="/v1/traces"):
    link = socket.create_connection((urlsplit(api.url).hostname, urlsplit(api.url).port), 60)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\ncontent-type: "
    link.sendall(f"{head}application/x-protobuf\r\n\r\n".encode())
    return link


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file sizes")
def test_a_full_disk_gets_503_and_then_recovers(tmp_path):
    before, during = new_trace_id(), new_trace_id()
    with serving(tmp_path) as api:
        api.http.post("/v1/traces", content=batch(before), headers=PROTOBUF).raise_for_status()
        limits = resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        reply = api.http.post("/v1/traces", content=batch(during), headers=PROTOBUF)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE, limits)
        api.http.post("/v1/traces", content=batch(during), headers=PROTOBUF).raise_for_status()
        assert stored(api) == {before: SPANS, during: SPANS}


def test_a_write_that_half_fails_is_listed_in_the_end_and_counts_once(api):
    body = batch(new_trace_id())
    traces = api.store.location.physical("traces")
    api.store.command(f"DETACH TABLE {traces} SYNC")
    status = api.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code
    assert status == (503 if api.store.location.is_shared else 200)  # an embedded store summarises later
    assert [api.http.get(path).status_code for path in ("/api/v1/stats", "/readyz", "/healthz")] == [503, 503, 200]
    api.store.command(f"ATTACH TABLE {traces}")
    if status == 503:
        assert api.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 200
    assert (api.get("/stats")["spans"], api.http.get("/readyz").status_code) == (SPANS, 200)


def test_every_batch_sent_three_times_counts_once_merged_or_not(api):
    bodies = [batch(new_trace_id()) for _ in range(8)]
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda body: api.http.post("/v1/traces", content=body, headers=PROTOBUF), bodies * 3)
        assert {reply.status_code for reply in replies} == {200}
    for table in ("spans", "traces"):
        totals = api.get("/stats")
        assert (totals["traces"], totals["spans"], totals["input_tokens"]) == (8, 8 * SPANS, 8 * SPANS * 7)
        assert {len(api.get(f"/traces/{trace_id}")["spans"]) for trace_id in stored(api)} == {SPANS}
        api.store.command(f"OPTIMIZE TABLE {api.store.location.physical(table)} FINAL")


def test_overload_gets_503_until_memory_is_free(api, monkeypatch):
    write, free = writing.write, threading.Event()
    monkeypatch.setattr(writing, "write", lambda *arguments: free.wait(60) and write(*arguments))
    first, second = batch(new_trace_id()), batch(new_trace_id())
    monkeypatch.setattr(receiver, "MAX_PENDING_BYTES", len(first) + 10)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(api.http.post, "/v1/traces", content=first, headers=PROTOBUF)
        wait_for(lambda: f"pending_bytes {len(first)}.0" in api.http.get("/metrics").text)
        reply = api.http.post("/v1/traces", content=second, headers=PROTOBUF)
        free.set()
    assert (held.result().status_code, reply.status_code, reply.headers["retry-after"]) == (200, 503, "1")
    assert api.http.post("/v1/traces", content=second, headers=PROTOBUF).status_code == 200


def test_stalled_uploads_block_nobody_and_are_ended(api, monkeypatch):
    size = MAX_PENDING_BYTES // 2
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(upload(api, size + 1)).sendall(bytes(size))
        zipped = {"content": gzip.compress(batch(new_trace_id())), "headers": PROTOBUF | {"content-encoding": "gzip"}}
        assert api.http.post("/v1/traces", **zipped).status_code == 200
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(PromptHeaders, "seconds", 0.1)
    with upload(api, 100) as stalled:
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), timeout=30) as half_sent:
        half_sent.sendall(b"POST /v1/traces HTTP/1.1\r\nhost")
        assert half_sent.recv(100) == b""


def test_concurrent_requests_share_inserts(api, monkeypatch):
    write, calls, waiting = writing.write, itertools.count(), threading.Event()

    def held(*arguments):
        next(calls)
        waiting.wait(60)
        write(*arguments)

    monkeypatch.setattr(writing, "write", held)
    bodies = [batch(new_trace_id()) for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        jobs = [pool.submit(api.http.post, "/v1/traces", content=body, headers=PROTOBUF) for body in bodies]
        wait_for(lambda: f"pending_bytes {sum(map(len, bodies))}.0" in api.http.get("/metrics").text)
        assert not any(job.done() for job in jobs)
        waiting.set()
    assert ({job.result().status_code for job in jobs}, next(calls)) == ({200}, 2)


def unconnected_writer(monkeypatch, gather_seconds=0):
    """A writer, a function that writes a text through it, and the list of its inserts."""
    inserts = []
    monkeypatch.setattr(writing, "write", lambda _, requests: inserts.append([each.rows for each in requests]))
    shared = writer.Writer(None, SimpleNamespace(lack_of_room=lambda: None), gather_seconds)
    return shared, lambda rows: shared.write(Encoded("default", rows, {}, {}, 1)), inserts


def test_an_insert_waits_for_a_request_being_decoded_but_not_for_ever(monkeypatch):
    shared, write, inserts = unconnected_writer(monkeypatch)

    async def send():
        with shared.expecting():
            await write(b"tired of waiting")
        monkeypatch.setattr(writer, "MAX_HOLD_SECONDS", 600)
        with shared.expecting():
            await write(bytes(writer.WORTHWHILE_BYTES))
            first = asyncio.create_task(write(b"first"))
            await asyncio.sleep(0.05)
        await write(b"second")
        await first
        await write(b"alone")
        await shared.close()

    asyncio.run(send())
    assert inserts == [[b"tired of waiting"], [bytes(writer.WORTHWHILE_BYTES)], [b"first", b"second"], [b"alone"]]


def test_a_trickle_from_many_senders_shares_inserts(monkeypatch):
    shared, write, inserts = unconnected_writer(monkeypatch, gather_seconds=0.3)

    async def send():
        sending = []
        for _ in range(40):
            sending.append(asyncio.create_task(write(b"span")))
            await asyncio.sleep(0.01)
        await asyncio.gather(*sending)
        await shared.close()

    asyncio.run(send())
    assert sum(map(len, inserts)) == 40 and len(inserts) < 20


def test_every_table_syncs_inserts_merges_and_directories(store):
    sql = "SELECT engine_full FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'"
    tables = store.query(sql)
    assert len(tables) > 5
    for table in tables:
        for setting in ("fsync_after_insert", "fsync_part_directory", "min_rows_to_fsync_after_merge"):
            assert f"{setting} = 1" in table["engine_full"]


def test_a_second_process_on_the_directory_is_told_why(tmp_path):
    with serving(tmp_path) as api:
        second = cli("serve", "--port", 0, cwd=tmp_path)
    assert second.returncode == 2
    assert f"in use by another spanloop process (pid {api.process.pid})" in second.stderr


@pytest.mark.parametrize("text", ["not XML", "<clickhouse><path>{elsewhere}/</path></clickhouse>"])
def test_another_programs_config_file_cannot_move_or_break_the_store(tmp_path, text):
    (tmp_path / "config.xml").write_text(text.format(elsewhere=tmp_path / "elsewhere"))
    done = cli("keys", "create", "--scope", "admin", "--data", "data", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "data" / "clickhouse" / "metadata" / "spanloop.sql").exists()
    assert not (tmp_path / "elsewhere").exists()
