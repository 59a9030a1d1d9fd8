"""Waterfalls, folded text and figures."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_collector.web import content, formats, waterfall
from spanloop_evals._traces.model import Span, Trace


def trace_of(*spans):
    made = [Span(trace_id="t", span_id=str(n), **{"start_ns": 1, **fields}) for n, fields in enumerate(spans)]
    for span in made:
        span.duration_ms = max(span.end_ns - span.start_ns, 0) / 1e6
    return Trace(trace_id="t", spans=made, root_span_id="0", error=made[0].error)


TIMES = st.integers(0, 2**64 - 1)
SPANS = st.fixed_dictionaries(
    {"parent_id": st.none() | st.integers(0, 12).map(str), "start_ns": TIMES, "end_ns": TIMES}
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(SPANS, min_size=1, max_size=10), st.sets(st.integers(0, 9).map(str)))
def test_any_spans_make_a_tree_that_fits_the_time_line(spans, hidden):
    trace = trace_of(*spans)
    rows = waterfall.rows(trace, hidden)
    assert sorted(row.span.span_id for row in rows) == sorted({span.span_id for span in trace.spans} - hidden)
    for before, row in zip([None, *rows], rows, strict=False):
        assert row.depth <= (before.depth + 1 if before else 0)
        assert row.left >= 0 and row.width > 0 and row.left + row.width <= 100.02


def test_a_bar_lies_where_its_span_ran_and_a_hidden_span_hands_up_its_children():
    trace = trace_of(
        {"start_ns": 100, "end_ns": 300},
        {"parent_id": "0", "start_ns": 100, "end_ns": 300},
        {"parent_id": "1", "start_ns": 150, "end_ns": 250},
        {"parent_id": "0", "start_ns": 0, "end_ns": 0},
    )
    rows = [(r.span.span_id, r.depth, r.left, r.width, r.has_children) for r in waterfall.rows(trace, {"1"})]
    assert rows == [("0", 0, 0, 100, True), ("2", 1, 25, 50, False), ("3", 1, 0, 1, False)]


def test_a_chain_deeper_than_the_stack_is_laid_out():
    assert waterfall.rows(trace_of(*({"parent_id": str(n - 1)} for n in range(5000))))[-1].depth == 4999


def test_a_trace_opens_where_it_went_wrong():
    trace = trace_of({"error": "up"}, {"parent_id": "0", "error": "up"}, {"parent_id": "1", "error": "began"}, {})
    assert waterfall.first_to_read(trace, set()).error == "began"
    assert waterfall.first_to_read(trace, {"3"}).span_id == "3"
    assert waterfall.first_to_read(trace_of({}, {"parent_id": "0", "error": "a 405 on a probe"}), set()).span_id == "0"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["\n", "订", "word "]), st.integers(1, 9000)), max_size=8))
def test_folding_loses_no_text(runs):
    text = "".join(part * times for part, times in runs)
    pieces = list(content.pieces(text))
    assert "".join(pieces) == text and all(len(piece) <= content.PIECE_CHARACTERS for piece in pieces)
    assert content.fold_at(text, 500) <= min(len(text), 650)


def test_only_small_values_are_laid_out_as_fields():
    assert content.is_small({"order": {"items": [{"sku": "A"}]}})
    assert not content.is_small(list(range(1000)))
    assert not content.is_small([[[[[[1]]]]]])


@pytest.mark.parametrize(
    ("format", "readings"),
    [
        (formats.percent, {0: "0%", 1e-4: "<0.1%", 0.25: "25%", 0.1234: "12.3%", 0.9999: ">99.9%", 1: "100%"}),
        (formats.duration, {0: "0 ms", 2.34: "2.3 ms", 999.7: "1.00 s", 59_990: "1 min 0 s", 7.5e6: "2 h 5 min"}),
        (formats.money, {0: "$0.00", 1e-7: "<$0.00001", 0.00042: "$0.00042", 0.25: "$0.2500", 1234.5: "$1,234.50"}),
        (formats.points, {0.123: "+12.3", -0.05: "−5.0", -1e-9: "0.0"}),
        (formats.compact, {9999: "9,999", 12_345: "12.3K", 999_949: "999.9K", 999_999: "1.0M", 2_500_000: "2.5M"}),
    ],
)
def test_figures_read_plainly_and_the_unknown_is_not_zero(format, readings):
    assert {value: format(value) for value in readings} == readings
    assert "unknown" in format(None)


def test_a_difference_too_small_to_show_has_no_sign():
    readings = {ms: formats.signed(formats.duration(abs(ms)), ms) for ms in (-20, -0.01, 0, 0.01, 20)}
    assert readings == {-20: "−20 ms", -0.01: "≈0", 0: "0 ms", 0.01: "≈0", 20: "+20 ms"}


def test_text_that_holds_an_object_is_summed_up_as_the_object_is():
    assert content.gist('{"answer": "Yes"}') == content.gist({"answer": "Yes"}) == "Yes"
    assert content.gist("{not JSON}") == "{not JSON}"


@pytest.mark.parametrize(("name", "title"), [("chat x", "m"), ("call_llm m", "m"), ("summarise", "summarise")])
def test_a_model_call_is_titled_by_its_model_unless_it_has_a_name_of_its_own(name, title):
    assert content.span_title(Span(trace_id="t", span_id="s", name=name, model="m")) == title
