"""Fixtures that give a test an empty store, or a collector on one.

The store is embedded unless SPANLOOP_TEST_CLICKHOUSE_URL is set: to a server's URL, where each test makes and drops a
database of its own, or to `local` or `local-cluster` for the listeners of tests/clickhouse.py.
"""

import os
import uuid
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import pytest

from spanloop_collector.server import Collector
from spanloop_collector.settings import Settings
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import Embedded
from spanloop_collector.store.opening import open_server, open_store
from tests.clickhouse import CLUSTER, Node, Proxy, two_shards, without_replication
from tests.collector.online.rig import FAST
from tests.harness import Api

__all__ = [
    "api",
    "clickhouse",
    "cluster",
    "fresh_place",
    "module_api",
    "start_collector",
    "start_module_collector",
    "store",
]

_SERVER = os.environ.get("SPANLOOP_TEST_CLICKHOUSE_URL")


def new_database():
    return f"test_{uuid.uuid4().hex}"


def migrated(url):
    open_server(url, migrating=True).close()
    return url


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    """One ClickHouse server."""
    with Node(tmp_path_factory.mktemp("clickhouse")) as node:
        yield node


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The way into two shards. Nothing is replicated, so the second has only its share of the sharded tables."""
    with two_shards(tmp_path_factory.mktemp("cluster")) as nodes, Proxy(*nodes, rewrite=without_replication) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def fresh_place(tmp_path_factory, request):
    """Gives the settings of a new empty store. The engine takes one directory, so databases keep tests apart."""
    data = tmp_path_factory.getbasetemp() / "store"
    server = _SERVER
    if server == "local":
        server = request.getfixturevalue("clickhouse").url()
    elif server == "local-cluster":
        server = f"{request.getfixturevalue('cluster').url()}?cluster={CLUSTER}"
    with ExitStack() as stack:
        if not server:
            stack.enter_context(_running_engine(data))

        def place():
            if not server:
                return {"data": data, "database": new_database()}
            url = migrated(urlsplit(server)._replace(path=new_database()).geturl())
            stack.callback(_drop, url)
            return {"data": data, "clickhouse": url}

        yield place


@contextmanager
def _running_engine(data):
    """Keep the embedded engine running, and drop the tests' databases at the end.

    It stops with its last connection, and on each start it loads every table in the directory.
    """
    with closing(Store(Embedded(data, "default"))) as store:
        yield
        for row in store.query("SHOW DATABASES LIKE 'test_%'"):
            store.command(f"DROP DATABASE {row['name']} SYNC")


def _drop(url):
    with closing(open_server(url)) as store:
        address = store.location.address
        everywhere = f"ON CLUSTER '{address.cluster}'" if address.cluster else ""
        store.command(f"DROP DATABASE {address.database} {everywhere}")


@pytest.fixture
def store(fresh_place):
    opened = open_store(**fresh_place())
    yield opened
    opened.close()


@contextmanager
def _collectors(fresh_place):
    with ExitStack() as stack:

        def start(**settings):
            settings = {**fresh_place(), "port": 0, "grpc_port": 0, "intervals": FAST, **settings}
            # On a server it does a worker's job too, so that the rules' SQL runs there.
            collector = Collector(Settings(**settings), evaluate=bool(_SERVER))
            api = Api(stack.enter_context(collector.in_background()).url)
            api.collector, api.store = collector, collector.store
            return api

        yield start


@pytest.fixture
def start_collector(fresh_place):
    """Starts a collector in this process, with any Settings. Gives an Api with `.collector` and `.store`."""
    with _collectors(fresh_place) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_collector(fresh_place):
    """`start_collector` for a module's own fixtures: the collectors last until the module's last test."""
    with _collectors(fresh_place) as start:
        yield start


@pytest.fixture
def api(start_collector):
    """A collector with an empty store."""
    return start_collector()


@pytest.fixture(scope="module")
def module_api(start_module_collector):
    """One collector for a whole module, for tests that keep apart by their own ids and names."""
    return start_module_collector()
