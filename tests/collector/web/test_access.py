"""Signing in, forged forms, and failures as pages."""

from spanloop_collector.services.keys import revoke_key
from spanloop_collector.store import StoreError
from spanloop_collector.store.admin.keys import list_keys
from spanloop_collector.web.site import ROUTERS
from tests.collector.web.samples import Page, Visitor, keyed_collector, send_turn
from tests.harness import Api


def test_a_key_signs_in_to_its_own_project_until_it_is_revoked(start_collector):
    api, make_key = keyed_collector(start_collector)
    ours, theirs = (
        send_turn(Api(api.url, make_key("ingest", project=name)), f"asked of {name}") for name in ("shop", "bank")
    )
    visitor = Visitor(api)
    asked = visitor.get("/traces", q="asked")
    assert (asked.reply.url.path, asked.values("value", name="next")) == ("/sign-in", ["/traces?q=asked"])
    assert "unknown or revoked" in visitor.submit("/sign-in", key="slk_wrong").text
    assert "enter an API key" in visitor.submit("/sign-in", key=" ").text
    assert "lacks the read scope" in visitor.submit("/sign-in", key=make_key("ingest")).text

    key = make_key("read", project="shop")
    landed = visitor.submit("/sign-in", key=f" {key}\n", next="/traces?q=asked")
    assert landed.rows == [f"/traces/{ours}"]
    assert "httponly" in landed.reply.history[0].headers["set-cookie"].lower()
    assert key not in landed.reply.text
    assert visitor.get(f"/traces/{theirs}").status == 404
    assert visitor.get(f"/traces/{theirs}/spans/{1:016x}").status == 404
    assert "Add to dataset" not in visitor.get(f"/traces/{ours}").text
    refused = visitor.submit("/datasets", trace_id=ours, dataset="mine")
    assert refused.status == 403 and "lacks the write scope" in refused.text

    assert "You have signed out" in visitor.submit("/sign-out").text
    assert visitor.get("/").reply.url.path == "/sign-in"
    for elsewhere in ("//example.test/", "https://example.test/", "/\\example.test"):
        assert visitor.submit("/sign-in", key=key, next=elsewhere).reply.history[0].headers["location"] == "/"
    revoke_key(api.store, list_keys(api.store)[-1].key_id)
    api.collector.components.authenticator.refresh()
    assert "You were signed out" in visitor.get("/").text


def test_every_page_needs_a_key_and_every_form_a_token(start_collector):
    api, make_key = keyed_collector(start_collector)
    stranger, member = Visitor(api), Visitor(api)
    member.submit("/sign-in", key=make_key("admin"))
    routes = [(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods]
    assert len(routes) > 15
    for method, path in routes:
        url = path.replace("{", "").replace("}", "")
        if method != "GET":
            assert member.http.request(method, url, data={"csrf_token": "guessed"}).status_code == 403, path
        elif path != "/sign-in":
            assert stranger.get(url).reply.url.path == "/sign-in", path


def test_a_form_from_another_site_is_refused_even_with_the_token(module_api):
    trace_id, visitor = send_turn(module_api), Visitor(module_api)
    fields = {"trace_id": trace_id, "dataset": "picked"}
    assert visitor.http.post("/datasets", data={**fields, "csrf_token": ""}).status_code == 403
    fields["csrf_token"] = visitor.get("/sign-in").values("value", name="csrf_token")[0]
    for headers in ({"origin": "http://example.test"}, {"sec-fetch-site": "same-site"}):
        assert visitor.http.post("/datasets", data=fields, headers=headers).status_code == 403
    assert module_api.get("/datasets")["items"] == []
    assert visitor.http.post("/datasets", data=fields, headers={"origin": module_api.url}).status_code == 200


def test_people_get_failures_as_pages_and_programs_as_json(module_api, monkeypatch):
    visitor = Visitor(module_api)
    for path, status, words in [
        ("/nowhere", 404, "there is no page at this address"),
        (f"/traces/{'0' * 32}", 404, "it has not arrived yet"),
        ("/traces/short", 404, "there is no trace short"),
        ("/sessions?id=gone", 404, "there is no session"),
        ("/datasets/gone", 404, "there is no dataset"),
        ("/experiments/runs/gone", 404, "there is no run"),
        ("/ab?id=gone", 404, "no matching trace"),
        ("/traces?status=fine", 400, "the filter “status” cannot be used"),
        ("/?period=year", 400, "the period is one of"),
        ("/traces?cursor=x", 400, "cursor"),
        ("/sessions?page=0", 422, "page:"),
    ]:
        page = visitor.get(path)
        assert (page.status, words in page.text, "Go back" in page.text) == (status, True, True), path
    assert visitor.http.get("/api/v1/nowhere").json() == {"detail": "Not Found"}
    assert "status" in visitor.http.get("/api/v1/traces?status=fine").json()["detail"]
    assert "Host header" in Page(visitor.http.get("/", headers={"host": "example.test"})).text

    def down(*args, **kwargs):
        raise StoreError("password=hunter2")

    monkeypatch.setattr(module_api.store, "query", down)
    page = visitor.get("/traces")
    assert (page.status, page.reply.headers["retry-after"]) == (503, "1")
    assert "The store is not answering" in page.text and "hunter2" not in page.text
    assert "detail" in visitor.http.get("/readyz").json()
