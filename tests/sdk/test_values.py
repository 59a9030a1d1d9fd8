import collections
import dataclasses
import datetime
import decimal
import enum
import io
import itertools
import json
import pathlib
import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloop
from spanloop._privacy import recorded
from spanloop._values import JsonCopier, snapshot, to_json_value

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(), inner, max_size=5),
    max_leaves=20,
)
quick = settings(max_examples=100, derandomize=True, deadline=None)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(slots=True)
class Node:
    next: object = None


Point = collections.namedtuple("Point", "x y")


@quick
@given(json_values)
def test_json_values_come_back_whole_by_both_paths(value):
    text, cut = snapshot(value, 10**6)
    assert (json.loads(text), cut) == (value, False)
    assert JsonCopier(10**6).visit(value) == value


@quick
@given(json_values, st.integers(1, 60), st.integers(100, 2000))
def test_any_budget_gives_valid_json_near_its_size_and_says_if_it_cut(value, copies, budget):
    value = {"a": [value] * copies, "b": json.dumps(value, ensure_ascii=False) * copies}
    text, cut = snapshot(value, budget)
    assert len(text.encode()) <= budget + 200
    assert cut == (json.loads(text) != value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Colour.RED, "red"),
        (Node(Point(1, 2)), {"next": {"x": 1, "y": 2}}),
        ({3, 1, 2}, [1, 2, 3]),
        (collections.deque([1]), [1]),
        (collections.defaultdict(list, a=[1]), {"a": [1]}),
        ({1: "a", (1, 2): "b", None: "c", Colour.RED: "d"}, {"1": "a", "[1,2]": "b", "null": "c", "red": "d"}),
        (datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.timezone.utc), "2026-01-02T03:04:00+00:00"),
        (datetime.timedelta(minutes=1), 60),
        (decimal.Decimal("1.10"), "1.10"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (pathlib.PurePosixPath("/a"), "/a"),
        (b"text", "text"),
        ([float("nan"), float("inf"), -float("inf")], ["NaN", "Infinity", "-Infinity"]),
        (2**70, str(2**70)),
        ({"\ud83e": "half \ud83e"}, {"\ufffd": "half \ufffd"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_common_types(value, expected):
    text, cut = snapshot(value, 1000)
    assert (json.loads(text), cut) == (expected, False)


def test_a_database_row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert to_json_value(database.execute("select 1 as id").fetchone()) == {"id": 1}


def test_cycles_of_every_container():
    a_dict, a_list, a_node = {}, [], Node()
    a_dict["self"], a_node.next = a_dict, a_node
    a_list.append(a_list)
    assert to_json_value([a_dict, a_list, a_node]) == [{"self": "<cycle>"}, ["<cycle>"], {"next": "<cycle>"}]


def test_huge_deep_and_shared_values_are_cut(spans):
    shared = deep = []
    for _ in range(40):
        shared = [shared, shared]
    for _ in range(5000):
        deep = [deep]
    echo = spanloop.step(lambda value, after: None)
    for value in (shared, deep, "字" * 20_000_000, "\0" * 10**6, range(10**18), b"\xff", 10**5000, {"k" * 10**6: 1}):
        echo(value, "kept")
    for span in spans:
        assert span.attributes["spanloop.input.cut"] is True
        assert len(span.attributes["spanloop.input"].encode()) < 260 * 1024
        assert span.input["after"] == "kept"


def test_a_cut_leaves_no_half_of_a_secret():
    for room in range(1000, 1100):
        assert "sk-" not in snapshot("word " * 180 + "sk-" + "a1" * 20 + " word" * 100, room)[0].replace(
            "sk-" + "a1" * 20, ""
        )


def test_nothing_is_consumed_or_run(spans):
    class Lazy:
        def __getattribute__(self, name):
            raise SystemError("looked at")

        def __repr__(self):
            raise SystemError("printed")

    class Cursor(list):
        def __iter__(self):
            raise SystemError("iterated")

    generator, file, count = (n for n in range(3)), io.StringIO("text"), itertools.count()
    spanloop.step(lambda *values: None)(generator, file, count, Lazy(), Cursor([1]))
    assert (list(generator), file.read(), next(count)) == ([0, 1, 2], "text", 0)
    values = spans[0].input["values"]
    assert values[:3] == ["<generator>", "<_io.StringIO>", "<itertools.count>"]
    assert values[3].endswith(".Lazy>") and values[4] == [1]


def test_pydantic_models(spans):
    pydantic = pytest.importorskip("pydantic")

    class Job(pydantic.BaseModel, extra="allow"):
        rows: Iterable[int]
        pin: pydantic.SecretStr
        url: pydantic.AnyUrl
        ids: pydantic.RootModel[list[int]]
        internal: str = pydantic.Field("x", exclude=True)

    job = Job(rows=iter([1, 2]), pin="1234", url="http://example.com/", ids=[1], more=1)
    spanloop.step(lambda job: None)(job)
    assert list(job.rows) == [1, 2]
    captured = spans[0].input["job"]
    assert captured.pop("rows").startswith("<")
    assert captured == {"pin": "[REDACTED]", "url": "http://example.com/", "ids": [1], "more": 1}
    assert spans[0].attributes["spanloop.input.redacted"] is True


def test_numpy():
    numpy = pytest.importorskip("numpy")
    assert to_json_value([numpy.float32(0.5), numpy.int64(3), numpy.bool_(True), numpy.arange(2)]) == [
        0.5,
        3,
        True,
        [0, 1],
    ]
    assert to_json_value(numpy.zeros(10**6)) == "<numpy.ndarray>"


def test_recorded_is_what_a_span_carries(spans):
    value = {"when": datetime.date(2026, 1, 2), "api_key": "abc", "rows": iter([]), "big": "x " * 10**6}
    spanloop.step(lambda: value)()
    assert recorded(value) == spans[0].output
