"""ClickHouse's own HTTP and native listeners, opened by the engine that chdb ships, with real users and grants.

That engine has no TLS listener, no queue for ON CLUSTER and no port for replicas to fetch from each other. `Proxy`
stands in for the first two. Without the third, a replicated table can be created but stays read-only.
"""

import http.client
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.harness import free_port, wait_for

USER, PASSWORD = "tester", "p@ss/w#rd ü"
CLUSTER = "pair"
OWN_DATABASE = "granted"  # the only one that the user `limited` may touch
_ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")  # where Debian's package puts it

# chdb's public API cannot open listeners. This private call runs clickhouse-local, which reads ./config.xml.
_PROGRAM = """
import os, sys, threading
import chdb._chdb

threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()  # ends with the tests
serve = "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;"
stay = "SELECT sum(sleepEachRow(1)) FROM numbers(86400) SETTINGS max_block_size = 1"
print(chdb._chdb.query(serve + stay, "TSV", path=os.path.abspath("data")).error_message(), flush=True)
os._exit(1)
"""

# URLs are limited to what nginx allows. `lossy` is a profile under which an acknowledged insert could be lost.
_USERS = f"""<clickhouse>
  <profiles>
    <default><http_max_uri_size>8192</http_max_uri_size></default>
    <lossy>
      <async_insert>1</async_insert><wait_for_async_insert>0</wait_for_async_insert>
      <async_insert_use_adaptive_busy_timeout>0</async_insert_use_adaptive_busy_timeout>
      <async_insert_busy_timeout_ms>600000</async_insert_busy_timeout_ms>
    </lossy>
    <readonly><readonly>1</readonly></readonly>
  </profiles>
  <users>
    <default><password/></default>
    <{USER}><password>{PASSWORD}</password></{USER}>
    <lossy><password>{PASSWORD}</password><profile>lossy</profile></lossy>
    <readonly><password>{PASSWORD}</password><profile>readonly</profile></readonly>
    <limited>
      <password>{PASSWORD}</password>
      <grants>
        <query>GRANT SELECT, INSERT, ALTER DELETE, ALTER UPDATE ON {OWN_DATABASE}.*</query>
        <query>GRANT SELECT ON system.detached_parts, SELECT ON system.mutations</query>
        <query>GRANT CREATE TABLE, DROP TABLE, DROP VIEW, ALTER ADD COLUMN, ALTER INDEX ON {OWN_DATABASE}.*</query>
        <query>GRANT TABLE ENGINE ON MergeTree, TABLE ENGINE ON ReplacingMergeTree</query>
      </grants>
    </limited>
  </users>
</clickhouse>"""


class _Endpoint:
    scheme = "http"

    def url(self, database="", user=USER, password=PASSWORD):
        return f"{self.scheme}://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"


class Node(_Endpoint):
    """One ClickHouse process. It keeps its ports and its data across `kill` and `start`."""

    def __init__(self, directory):
        self.directory, self.port, self.native_port = directory, free_port(), free_port()
        self.config = ""  # more XML, for the next start

    def start(self):
        self.directory.mkdir(exist_ok=True)
        (self.directory / "users.xml").write_text(_USERS, encoding="utf-8")
        (self.directory / "config.xml").write_text(
            f"<clickhouse><listen_host>127.0.0.1</listen_host><users_config>users.xml</users_config>"
            f"<http_port>{self.port}</http_port><tcp_port>{self.native_port}</tcp_port>{self.config}</clickhouse>"
        )
        with (self.directory / "log").open("w") as log:
            command = [sys.executable, "-c", _PROGRAM]
            self._process = subprocess.Popen(command, cwd=self.directory, stdin=subprocess.PIPE, stdout=log, stderr=log)
        wait_for(self._answers)
        return self

    def _answers(self):
        assert self._process.poll() is None, (self.directory / "log").read_text()
        with suppress(ConnectionError):
            return _exchange(self.port, "GET", "/ping")[0] == 200

    def kill(self):
        with self._process:
            self._process.kill()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


@contextmanager
def two_shards(directory, config=""):
    """Yield the two running nodes of CLUSTER, which reach each other over the native protocol."""
    nodes = [Node(directory / f"shard-{number}") for number in (1, 2)]
    shards = "".join(
        "<shard><internal_replication>true</internal_replication>"
        f"<replica><host>127.0.0.1</host><port>{node.native_port}</port></replica></shard>"
        for node in nodes
    )
    with ExitStack() as stack:
        for number, node in enumerate(nodes, 1):
            node.config = (
                f"<remote_servers><{CLUSTER}><secret>shared</secret>{shards}</{CLUSTER}></remote_servers>"
                f"<macros><shard>{number}</shard><replica>a</replica></macros>{config}"
            )
            stack.enter_context(node)
        yield nodes


@contextmanager
def zookeeper(directory):
    """Run ZooKeeper on loopback, and yield the XML that names it to a node."""
    if not (_ZOOKEEPER.exists() and shutil.which("java")):
        pytest.skip("Debian's zookeeper package is not installed")
    port, config = free_port(), directory / "zoo.cfg"
    config.write_text(
        f"dataDir={directory}\nclientPort={port}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n"
    )

    def serves():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"srvr")
            return connection.recv(100).startswith(b"Zookeeper version")

    command = ["java", "-cp", _ZOOKEEPER, "org.apache.zookeeper.server.ZooKeeperServerMain", config]
    with subprocess.Popen(command) as process:
        try:
            wait_for(serves)
            yield f"<zookeeper><node><host>127.0.0.1</host><port>{port}</port></node></zookeeper>"
        finally:
            process.kill()


def without_replication(body):
    return re.sub(rb"ENGINE = Replicated(\w*MergeTree)\('.*?', '.*?'(?:, )?", rb"ENGINE = \1(", body)


class Proxy(_Endpoint, ThreadingHTTPServer):
    """Passes requests to the first node, and a statement with ON CLUSTER to every node, without that clause.

    `rewrite` changes each request's body. `certificate`, a PEM file with a key and a certificate, turns TLS on.
    """

    request_queue_size = 128

    def __init__(self, *nodes, rewrite=lambda body: body, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.nodes, self.rewrite, self.port = nodes, rewrite, self.server_port
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
            self.scheme = "https"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.server.rewrite(self.rfile.read(int(self.headers["content-length"])))
        body, on_cluster = re.subn(rf" ON CLUSTER '{CLUSTER}'".encode(), b"", body)
        del self.headers["content-length"]
        nodes = self.server.nodes if on_cluster else self.server.nodes[:1]
        replies = [_exchange(node.port, "POST", self.path, body, dict(self.headers)) for node in nodes]
        status, headers, content = max(replies, key=lambda reply: reply[0])  # a failure on any node is the answer
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "keep-alive", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(OSError):  # a client that was killed, or does not trust the certificate
            super().handle()


def _exchange(port, *request):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(*request)
        reply = connection.getresponse()
        return reply.status, reply.getheaders(), reply.read()
