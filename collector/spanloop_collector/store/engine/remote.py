"""A ClickHouse server, over HTTP."""

from __future__ import annotations

import logging
import ssl
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from clickhouse_connect.driver.httputil import get_pool_manager
from urllib3.exceptions import HTTPError

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.address import PASSWORD_VARIABLE, Address
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import SETTINGS, Location

OLDEST_VERSION = "25.8"
CONNECT_SECONDS = 5
KEPT_CONNECTIONS = 64  # more than the threads that query at once

# A server's own profile may say otherwise.
SERVER_SETTINGS: dict[str, Any] = {
    **SETTINGS,
    "select_sequential_consistency": 1,  # ClickHouse Cloud needs this for a read to see the write before it
    "wait_end_of_query": 1,  # or a statement that fails late has already been answered with 200
}

_WRONG_CREDENTIALS = {192, 193, 194, 516}  # the server's codes for an unknown user and a wrong or missing password


class Server(Location):
    """A ClickHouse server. Threads share one client, which has no session and reconnects by itself."""

    settings = SERVER_SETTINGS

    def __init__(self, address: Address) -> None:
        self.address = address
        self.query_seconds = address.timeout_seconds
        # Both would log every failed attempt, which the caller reports once.
        for name in ("clickhouse_connect", "urllib3.connectionpool"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self._pool = get_pool_manager(ca_cert=address.ca_file, maxsize=KEPT_CONNECTIONS)
        try:
            self._client = clickhouse_connect.get_client(
                interface=address.scheme,
                host=address.host,
                port=address.port,
                username=address.user,
                password=address.password,
                pool_mgr=self._pool,
                connect_timeout=CONNECT_SECONDS,
                send_receive_timeout=address.timeout_seconds,
                autogenerate_session_id=False,
                autogenerate_query_id=False,  # a resent statement would clash with its first copy
                client_name="spanloop",
            )
            self._prepare()
        except ClickHouseError as error:
            self.release()
            raise StoreError(_explain(address, error)) from None
        except StoreError:
            self.release()
            raise

    def connect(self) -> Client:
        return self._client

    def release(self) -> None:
        self._pool.clear()

    def has_database(self) -> bool:
        return self._command(f"EXISTS DATABASE `{self.address.database}`") == 1

    def create_database(self) -> None:
        if not self.has_database():  # so that a user who was given a database needs no right to make one
            self._command(f"CREATE DATABASE IF NOT EXISTS `{self.address.database}`")

    def _prepare(self) -> None:
        # Before our settings are sent, which an old server may not know.
        if not self._client.min_version(OLDEST_VERSION):
            raise StoreError(
                f"ClickHouse at {self.address} is version {self._client.server_version}; "
                f"spanloop needs {OLDEST_VERSION} or later"
            )
        for name, value in self.settings.items():
            self._client.set_client_setting(name, value)
        self._client.database = self.address.database
        self._check_layout()

    def _check_layout(self) -> None:
        """Check that the URL and the tables agree on being a cluster. Otherwise inserts could go without a quorum."""
        engine = self._command(
            "SELECT engine FROM system.tables WHERE database = {database:String} AND name = 'spans'",
            database=self.address.database,
        )
        if engine == "Distributed" and not self.address.cluster:
            raise StoreError(f"{self.address} is on a cluster: add ?cluster=NAME to the URL")
        if engine and engine != "Distributed" and self.address.cluster:
            raise StoreError(f"{self.address} was made without a cluster: drop ?cluster= or name another database")

    def _command(self, sql: str, /, **parameters: Any) -> object:
        """Run a statement outside the database, which may not exist yet."""
        try:
            return self._client.command(sql, parameters or None, use_database=False)
        except ClickHouseError as error:
            raise StoreError(_explain(self.address, error)) from None


class ServerStore(Store):
    """A store whose errors say which server failed, and how."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._address = server.address

    def _explain(self, error: Exception) -> str:
        return _explain(self._address, error)


def _explain(address: Address, error: Exception) -> str:
    if getattr(error, "code", None) in _WRONG_CREDENTIALS:
        return (
            f"ClickHouse at {address} refused the user {address.user!r} or its password; "
            f"give the password in the URL or in {PASSWORD_VARIABLE}"
        )
    cause = error.__cause__
    if not isinstance(cause, HTTPError):
        return f"ClickHouse at {address} refused: {' '.join(str(error).split())}"
    # urllib3's own text repeats the request's URL, with every setting and bound value.
    while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    hint = "; name its CA with ?ca_file=PATH" if isinstance(cause, ssl.SSLCertVerificationError) else ""
    return f"no ClickHouse answers at {address} ({cause}){hint}"
