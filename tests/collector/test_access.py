import re

import grpc
import pytest

import spanloop.testing
from spanloop_collector.http.bodies import MAX_BYTES
from tests.collector.test_durability import upload
from tests.collector.test_otlp import EXPORT
from tests.harness import PROTOBUF, Api, cli, free_port, new_trace_id, request, serving, span

OPEN_PATHS = {"/healthz", "/readyz", "/openapi.json"}


@pytest.fixture(scope="module")
def with_keys(start_module_collector):
    """A collector for the tests that make keys. `module_api` has none, and so ignores a key that is sent."""
    return start_module_collector()


def key(api, *scopes, **more):
    return api.post("/keys", {"scopes": scopes, **more})["secret"]


def ingest(api, **headers):
    return api.http.post("/v1/traces", content=request([span(new_trace_id())]), headers=PROTOBUF | headers).status_code


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:4318", "origin": "http://localhost:4318"}, 200),
        ({"host": "[::1]:4318"}, 200),
        ({"authorization": "Bearer left-over"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"x-forwarded-for": "192.0.2.1"}, 401),
    ],
)
def test_loopback_needs_no_key_but_refuses_strangers(module_api, headers, status):
    assert ingest(module_api, **headers) == status
    assert module_api.http.get("/api/v1/stats", headers=headers).status_code == status


def test_scopes(with_keys):
    allowed = {}
    for scope in ("ingest", "read", "write", "admin"):
        holder = Api(with_keys.url, key(with_keys, scope))
        allowed[scope] = [ingest(holder), *(holder.http.get(f"/api/v1/{p}").status_code for p in ("stats", "keys"))]
    assert allowed == {
        "ingest": [200, 403, 403],
        "read": [403, 200, 403],
        "write": [403, 200, 403],
        "admin": [200, 200, 200],
    }


def test_a_key_sees_only_its_project(api):
    shop, bank = (Api(api.url, key(api, "admin", project=name)) for name in ("shop", "bank"))
    trace_id = new_trace_id()
    shop.send(span(trace_id, name="secret plan"))
    assert [each.get("/stats")["traces"] for each in (shop, bank, api)] == [1, 0, 0]
    assert bank.get("/traces", q="secret")["items"] == []
    assert bank.http.get(f"/api/v1/traces/{trace_id}").status_code == 404
    [own] = shop.get("/keys")["items"]
    assert bank.http.delete(f"/api/v1/keys/{own['key_id']}").status_code == 404
    assert bank.http.post("/api/v1/keys", json={"scopes": ["read"], "project": "shop"}).status_code == 403


def test_keys_are_stored_hashed_and_can_be_revoked(with_keys):
    secret = with_keys.cli("keys", "create", "--scope", "ingest", "--name", "web").stdout.strip()
    assert secret[4:] not in str(with_keys.store.query("SELECT * FROM api_keys"))
    assert ingest(Api(with_keys.url, secret)) == 200
    key_id = re.search(r"(\w{12}) +default +web +ingest", with_keys.cli("keys", "list").stdout)[1]
    assert with_keys.cli("keys", "revoke", key_id).returncode == 0
    assert ingest(Api(with_keys.url, secret)) == 401


def test_keys_are_paged_like_any_list(api):
    made = [api.post("/keys", {"scopes": ["read"]})["key_id"] for _ in range(3)]
    first = api.get("/keys", limit=2)
    rest = api.get("/keys", limit=2, cursor=first["next_cursor"])
    assert [[key["key_id"] for key in page["items"]] for page in (first, rest)] == [made[:2], made[2:]]
    assert rest["next_cursor"] is None


def test_another_address_is_refused_without_keys(tmp_path):
    refused = cli("serve", "--host", "0.0.0.0", "--port", 0, cwd=tmp_path)
    assert refused.returncode == 2
    assert "spanloop keys create --scope admin --data .spanloop" in refused.stderr


def test_with_keys_on_every_face_asks_for_one(tmp_path):
    secret = cli("keys", "create", "--scope", "admin", "--data", ".spanloop", cwd=tmp_path).stdout.strip()
    port = free_port()
    with serving(tmp_path, "--require-keys", "--grpc-port", port) as api:
        for path, methods in api.http.get("/openapi.json").json()["paths"].items():
            for method in methods:
                assert api.http.request(method, re.sub(r"\{\w+\}", "a" * 32, path)).status_code == 401, path
        assert [ingest(api), ingest(Api(api.url, "wrong")), ingest(Api(api.url, secret))] == [401, 401, 200]
        assert api.http.get("/metrics").status_code == 401
        assert {api.http.get(path).status_code for path in OPEN_PATHS} == {200}
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            export, body = channel.unary_unary(EXPORT), request([span(new_trace_id())])
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                export(body)
            assert export(body, metadata=[("authorization", f"Bearer {secret}")]) == b""


def test_a_large_body_is_read_only_from_a_caller_who_may_write(with_keys):
    reader = Api(with_keys.url, key(with_keys, "read"))
    assert reader.http.post("/api/v1/labels", content=b"not JSON" * 10**4).status_code == 403
    with upload(with_keys, MAX_BYTES + 1, "/api/v1/labels") as link:
        link.sendall(b"[")
        assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_the_collector_does_not_trace_itself(module_api):
    with spanloop.testing.capture() as made:
        assert ingest(module_api) == 200
        module_api.get("/stats")
    assert made == []
