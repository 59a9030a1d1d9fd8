"""The main journeys through the pages, in Chromium."""

import re
import time
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.collector.online.rig import agent, rule, scores, tool, write_config
from tests.collector.web.samples import MARKUP, chat, keyed_collector, send_markup, send_turn
from tests.evals.runs import run_of
from tests.harness import Api, new_trace_id, span


def query_of(page):
    return {key: values[0] for key, values in parse_qs(urlsplit(page.url).query).items()}


def test_from_an_empty_install_to_a_failure_kept_as_a_case(page, start_collector, tmp_path):
    rules = rule("good"), rule("billing", where={"service": "billing"})
    api = start_collector(config=write_config(tmp_path, *rules))
    page.goto(api.url)
    expect(page.get_by_text("import spanloop")).to_be_visible()
    trace_id = send_turn(api, "我的订单在哪里？", "A bad guess")
    expect(page.get_by_role("heading", name="Traffic")).to_be_visible()
    scores(api, "good", 1)

    bar = page.get_by_role("img", name="Traffic").locator(".point path")
    bar.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("Traces: 1")
    bar.click(force=True)
    page.wait_for_url(re.compile(r"/traces\?.*since="))
    page.get_by_text("我的订单在哪里？").click()
    page.wait_for_url(f"**/traces/{trace_id}")
    verdicts = page.get_by_role("region", name="Scores")
    expect(verdicts).to_contain_text("it said A bad guess")
    expect(verdicts).to_contain_text("billing")

    page.get_by_role("button", name="Add to dataset").click()
    expect(page.get_by_role("status")).to_contain_text("Added to the dataset picked")
    page.get_by_role("link", name="Write what it should have answered").click()
    page.get_by_label("Expected answer").fill("订单尚未发货。")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved as version")
    page.get_by_role("link", name="picked").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert "订单尚未发货。" in download.value.path().read_text(encoding="utf-8-sig")
    page.get_by_role("link", name="Versions").click()
    page.get_by_role("link", name="What changed").first.click()
    expect(page.locator(".box.after")).to_contain_text("订单尚未发货。")


def test_searching_and_reading_by_keyboard_alone(page, api):
    wanted = send_turn(api, "退款政策是什么？", ago=60)
    send_turn(api)
    page.goto(f"{api.url}/traces")
    page.keyboard.press("/")
    page.keyboard.insert_text("退款")
    page.keyboard.press("Enter")
    page.wait_for_url("**/traces?*")
    assert query_of(page) == {"q": "退款"}
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/traces/{wanted}")

    pane = page.get_by_role("region", name="The chosen span")
    expect(pane.locator(".turn.user")).to_contain_text("退款政策是什么？")
    page.keyboard.press("k")
    expect(pane).to_contain_text("pending_shipment")
    page.reload()
    expect(pane).to_contain_text("pending_shipment")
    page.keyboard.press("k")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    page.keyboard.press("?")
    expect(page.get_by_text("Next failed span")).to_be_visible()

    page.goto(f"{api.url}/traces?status=ok")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Next")).to_be_visible()
    page.keyboard.press("n")
    page.wait_for_url(f"**/traces/{wanted}")
    expect(page.locator(".crumb")).to_have_attribute("href", f"{api.url}/traces?status=ok")


def test_new_traces_arrive_live_and_times_are_the_readers_own(page, api):
    api.send(agent(new_trace_id(), "long ago", start_ns=1_600_000_000 * 10**9))  # 2020-09-13 12:26 UTC
    page.goto(f"{api.url}/traces")
    expect(page.locator("td time")).to_have_text("Sep 13, 2020, 20:26")
    page.keyboard.press("j")
    send_turn(api, "just now")
    expect(page.locator("tr.arrived")).to_contain_text("just now")
    expect(page.locator("tr:focus-within")).to_contain_text("long ago")

    page.get_by_role("button", name="More filters").click()
    page.get_by_label("Until").fill("2020-09-13T21:00")
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url("**/traces?*")
    assert query_of(page) == {"until": "2020-09-13T13:00:00.000Z"}
    expect(page.locator("[data-row]")).to_have_count(1)
    expect(page.get_by_label("Until")).to_have_value("2020-09-13T21:00")


def test_five_thousand_spans_and_a_two_megabyte_message(page, api):
    trace_id = new_trace_id()
    steps = [tool(trace_id, n, f"tool_{n}", error="the needle" if n == 4321 else None) for n in range(2, 5000)]
    api.send(agent(trace_id, start_ns=steps[0].start_time_unix_nano), *steps)
    api.send(chat(trace_id, 5000, "订单 and words. " * 120_000 + "THE END", "done"))
    page.goto(f"{api.url}/traces/{trace_id}")
    pane = page.locator("#span")
    expect(pane).to_contain_text("the needle")
    expect(page.locator(".spans [aria-selected]")).to_contain_text("tool_4321")
    page.locator("[data-find]").fill("GPT")
    page.keyboard.press("Enter")
    pane.locator("section .rest > summary").click()
    end = pane.locator("section .rest > div").last
    end.scroll_into_view_if_needed()
    expect(end).to_contain_text("THE END")


def test_comparing_two_runs_down_to_one_case(page, api):
    for day, (name, outcomes) in enumerate([("before", "F" * 8), ("after", "P" * 8)], 1):
        api.post("/runs", run_of(list(outcomes), run_id=name, started_at=f"2025-01-0{day}T00:00:00Z").to_json())
    page.goto(f"{api.url}/experiments")
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("heading", name="Improved")).to_be_visible()
    page.get_by_role("link", name="c3").click()
    expect(page.locator(".sides header")).to_contain_text(
        [re.compile("Base.*Fail", re.S), re.compile("New.*Pass", re.S)]
    )


def test_signing_in_and_the_theme_last(page, start_collector):
    api, make_key = keyed_collector(start_collector)
    key = make_key("admin")
    trace_id = send_turn(Api(api.url, key))
    page.emulate_media(color_scheme="dark")
    page.goto(f"{api.url}/traces/{trace_id}")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/traces/{trace_id}")
    assert key not in page.evaluate("() => document.cookie")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 22)")
    page.get_by_role("button", name="Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_markup_is_text_in_a_chart_too_and_no_page_is_wider_than_a_phone(page, api):
    trace_id = send_markup(api)
    page.set_viewport_size({"width": 390, "height": 800})
    paths = [
        "traces",
        f"traces/{trace_id}",
        "sessions",
        "rules",
        "datasets/订单",
        "experiments",
        "experiments/runs/after",
    ]
    for path in [*paths, "experiments/compare?base=before&new=after", "ab", ""]:
        page.goto(f"{api.url}/{path}")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 390, path

    chart, name = page.get_by_role("img", name="Traffic"), f'<a href="/elsewhere">x</a> &amp; {MARKUP}'
    expect(chart.locator(".point path")).to_be_visible()
    rename = """(element, name) => {
        const chart = JSON.parse(element.dataset.chart);
        chart.series[0].name = name;
        element.dataset.chart = JSON.stringify(chart);
        document.dispatchEvent(new Event("themechange"));
    }"""
    chart.evaluate(rename, name)
    chart.locator(".point path").hover(force=True)
    expect(chart.locator(".hovertext")).to_contain_text(name)
    expect(chart.locator("a")).to_have_count(0)


def test_a_line_is_broken_where_nothing_was_measured(page, api):
    minute_ns = 60 * 10**9
    began_ns = time.time_ns() - 50 * minute_ns
    api.send(*(span(new_trace_id(), start_ns=began_ns + minute * minute_ns) for minute in (0, 1, 3, 40, 41)))
    page.goto(f"{api.url}/?period=all")
    chart = page.get_by_role("img", name="Error rate")
    expect(chart.locator(".scatterlayer .point")).to_have_count(5)
    expect(chart.locator(".js-line")).to_have_count(2)
