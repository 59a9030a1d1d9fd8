import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_collector.services.copies import find_copies
from spanloop_collector.services.datasets.editing import (
    add_trace_cases,
    create_dataset,
    edit_case,
    put_cases,
    remove_cases,
)
from spanloop_collector.services.datasets.from_rules import RuleContribution, record_contributions
from spanloop_collector.services.datasets.reading import CaseFilter, diff_versions, iter_cases
from spanloop_collector.services.datasets.resolving import case_of, change_for
from spanloop_collector.services.datasets.versions import get_version, list_datasets, list_versions, with_parents
from spanloop_collector.services.deletion import delete_traces
from spanloop_collector.services.errors import NotFound
from spanloop_collector.services.runs import save_run
from spanloop_collector.services.trace_cases import TraceCase
from spanloop_collector.store import StoreError
from spanloop_collector.store.admin.deletions import Holders
from spanloop_collector.store.datasets.changes import Change
from spanloop_collector.store.datasets.runs import list_runs, stored_run
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.opening import open_store
from spanloop_evals._cases.from_trace import case_from_trace
from spanloop_evals._cases.model import Case, case_line, dataset_version, diff_cases
from spanloop_evals._experiments.runs import Run, RunCase, Trial
from spanloop_evals._traces.model import Trace

P, D = "default", "failures"


@pytest.fixture(scope="module")
def module_store(fresh_place):
    with closing(open_store(**fresh_place())) as opened:
        yield opened


@pytest.fixture
def store(module_store):
    """The module's store with no datasets or runs, through a new handle, which is a new writer."""
    for table in ("dataset_changes", "dataset_versions", "runs", "deletions"):
        module_store.command(f"TRUNCATE TABLE {module_store.location.physical(table)}")
    return Store(module_store.location)


def trace(number, **fields):
    return Trace(trace_id=f"{number:032x}", **{"input": f"question {number}", **fields})


def id_of(number):
    return f"trace-{number:032x}"


def failed(number, rule="status", rank=1, reason="wrong", earlier=(), **fields):
    case = case_from_trace(trace(number, **fields), [{"evaluator": rule, "reason": reason}], earlier=earlier)
    return RuleContribution(rule, f"{number:032x}", rank, [case], earlier)


def withdrawn(number, rule="status", rank=2, **options):
    return RuleContribution(rule, f"{number:032x}", rank, **options)


def read(store, version=None, dataset=D, **filters):
    return list(
        iter_cases(store, P, get_version(store, P, dataset, version, allow_purged=True), CaseFilter(**filters), step=7)
    )


def reasons(store):
    return {case.id: [(f.evaluator, f.reason) for f in case.source.failures] for case in read(store)}


def find_holders(store, project, trace_ids=(), user_id=None):
    return find_copies(store, project, trace_ids, user_id).holders()


def purge(store, trace_ids=(), user_id=None):
    delete_traces(store, P, trace_ids, user_id, purge_cases=True, dry_run=False, by="test")


def stored_rows(store):
    return store.query("SELECT * FROM dataset_changes") + store.query("SELECT * FROM dataset_versions")


def test_two_rules_make_one_case_and_each_supersedes_only_its_own_part(store):
    record_contributions(store, P, D, [failed(1), failed(1, "tone"), withdrawn(2)])
    both = get_version(store, P, D)
    rows = stored_rows(store)
    record_contributions(store, P, D, [failed(1, "tone"), failed(1), withdrawn(2)])
    assert stored_rows(store) == rows
    assert reasons(store) == {id_of(1): [("status", "wrong"), ("tone", "wrong")]}

    record_contributions(store, P, D, [failed(1, rank=2, reason="worse"), withdrawn(1, "tone")])
    record_contributions(store, P, D, [failed(1, "tone")])  # a slow worker's older result
    assert reasons(store) == {id_of(1): [("status", "worse")]}
    record_contributions(store, P, D, [withdrawn(1, rank=3)])
    assert read(store) == []
    assert len(read(store, both.version)[0].source.failures) == 2


def test_a_persons_edits_and_removals_outlast_rules_and_queries(store):
    record_contributions(store, P, D, [failed(1), failed(2)])
    edit_case(store, P, D, id_of(1), {"expected": {"answer": "pending"}})
    remove_cases(store, P, D, [id_of(2)])
    record_contributions(store, P, D, [withdrawn(1), failed(2, rank=5), failed(2, "tone")])
    trace_cases = [TraceCase(case_from_trace(trace(number))) for number in (1, 2)]
    counts = add_trace_cases(store, P, D, trace_cases)
    assert (counts.added, counts.skipped, counts.kept) == (0, 2, [id_of(2)])
    assert [(case.id, case.expected) for case in read(store)] == [(id_of(1), {"answer": "pending"})]
    assert add_trace_cases(store, P, D, trace_cases, restore=True).added == 1


def test_a_picked_trace_gains_a_rules_failure_and_stays_when_that_is_withdrawn(store):
    add_trace_cases(store, P, D, [TraceCase(case_from_trace(trace(1)))])
    record_contributions(store, P, D, [failed(1)])
    assert reasons(store) == {id_of(1): [("status", "wrong")]}
    record_contributions(store, P, D, [withdrawn(1)])
    assert reasons(store) == {id_of(1): []}


def test_a_regression_set_holds_what_no_rule_failed(store):
    assert create_dataset(store, P, D).kind == "empty"
    passes = [RuleContribution("status", f"{n:032x}", 1, [case_from_trace(trace(n))]) for n in (1, 2)]
    record_contributions(store, P, D, [*passes, withdrawn(2, "tone", veto=True)])
    assert ([case.id for case in read(store)], get_version(store, P, D).kind) == ([id_of(1)], "regression")
    record_contributions(store, P, D, [failed(3)])
    assert get_version(store, P, D).kind == "golden"
    assert [case.id for case in read(store, outcome="fail")] == [id_of(3)]


def test_an_edited_export_updates_and_an_old_one_undoes_nothing(store):
    record_contributions(store, P, D, [failed(1), failed(1, "tone"), failed(2), failed(3)])
    exported = read(store)
    assert put_cases(store, P, D, exported).skipped == 3
    counts = put_cases(store, P, D, [exported[0].model_copy(update={"expected": "yes"}), Case(id="new", input="hi")])
    assert (counts.added, counts.updated, counts.skipped) == (1, 1, 0)
    edited = remove_cases(store, P, D, [id_of(2)])

    again = put_cases(store, P, D, exported)
    assert (again.version.version, again.kept) == (edited.version, [id_of(1), id_of(2)])
    put_cases(store, P, D, exported, overwrite=True)
    assert read(store)[1:] == exported


def test_every_version_shown_while_collectors_append_at_once_reads_the_same_later(store):
    def collector(seed):
        own, rng, shown = Store(store.location), random.Random(seed), []
        for rank in range(8):
            numbers, rule = rng.sample(range(12), 3), rng.choice(["status", "tone"])
            record_contributions(own, P, D, [failed(n, rule, rank, f"by {seed}") for n in numbers[:2]])
            if rank % 4 == 3:
                edit_case(own, P, D, "kept", {"expected": seed})
                record_contributions(own, P, D, [withdrawn(numbers[2], rule, rank)])
            version = get_version(own, P, D)
            shown.append((version, list(iter_cases(own, P, version))))
        return shown

    put_cases(store, P, D, [Case(id="kept", input="hi")])
    with ThreadPoolExecutor(3) as pool:
        shown = [each for some in pool.map(collector, range(3)) for each in some]
    latest = get_version(store, P, D)
    now = read(store)
    assert latest.changes == store.query("SELECT count() AS n FROM dataset_changes")[0]["n"]
    for version, cases in shown:
        assert (version.version, version.cases) == (dataset_version(cases), len(cases))
        assert list(iter_cases(store, P, get_version(store, P, D, version.version))) == cases
    for version, cases in shown[::5]:
        assert diff_versions(store, P, version, latest) == diff_cases(cases, now)


def at_once(store, monkeypatch, *actions):
    """Run each action through a collector of its own, none of which sees the others' changes until all have acted."""
    held_back = []

    def hold_back(table, lines):
        if table == "dataset_changes":
            held_back.append(b"".join(lines))

    for action in actions:
        own = Store(store.location)
        monkeypatch.setattr(own, "insert_encoded", hold_back)
        action(own)
    for rows in reversed(held_back):
        store.insert_encoded("dataset_changes", rows)
        version = get_version(store, P, D)
        assert version.version == dataset_version(read(store, version.version))


def editing(**fields):
    return lambda store: edit_case(store, P, D, id_of(1), fields)


def importing(**fields):
    return lambda store: put_cases(store, P, D, [read(store)[0].model_copy(update=fields)])


def removing(store):
    remove_cases(store, P, D, [id_of(1)])


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        (editing(expected="yes"), editing(tags=["t"]), [("yes", ["t"])]),
        (editing(expected="yes"), importing(tags=["t"]), [("yes", ["t"])]),
        (importing(tags=["t"]), editing(expected="yes"), [("yes", ["t"])]),
        (editing(expected="yes"), editing(expected="no", tags=["t"]), [("no", ["t"])]),
        (editing(expected="yes"), editing(), [("yes", [])]),
        (removing, editing(expected="yes"), []),
        (removing, importing(expected="yes"), []),
        (editing(expected="yes"), removing, []),
    ],
    ids=range(8),
)
def test_changes_to_one_case_through_two_collectors_at_once_both_hold(store, monkeypatch, first, second, left):
    record_contributions(store, P, D, [failed(1)])
    at_once(store, monkeypatch, first, second)
    assert [(case.expected, case.tags) for case in read(store)] == left


def test_versions_made_side_by_side_are_each_compared_with_the_one_that_they_came_from(store):
    record_contributions(store, P, D, [failed(1)])
    base = get_version(store, P, D)
    record_contributions(store, P, D, [failed(2)])
    (unseen,) = store.query("SELECT * FROM dataset_versions WHERE changes > {n:UInt64}", n=base.changes)
    store.delete("dataset_versions", "changes > {n:UInt64}", n=base.changes)
    record_contributions(Store(store.location), P, D, [failed(3)])
    store.insert("dataset_versions", [unseen])
    steps = with_parents(list_versions(store, P, D, 10))
    diffs = [diff_versions(store, P, parent, one) for one, parent in steps if parent]
    assert [(len(diff.added), diff.removed) for diff in diffs] == [(1, [])] * 3


def test_a_field_that_was_cleared_stays_so_and_filters_see_both_edits(store, monkeypatch):
    put_cases(store, P, D, [Case(id=id_of(1), input=1, expected="old")])
    at_once(store, monkeypatch, editing(expected=None, difficulty="hard"), editing(tags=["t"]))
    assert read(store, tag=["t"], difficulty=["hard"]) == [Case(id=id_of(1), input=1, tags=["t"], difficulty="hard")]


def test_a_purge_after_an_edit_lost_to_a_removal_leaves_the_latest_version_whole(store, monkeypatch):
    record_contributions(store, P, D, [failed(1), failed(2)])
    at_once(store, monkeypatch, removing, editing(expected="yes"))
    purge(store, [f"{1:032x}"])
    assert get_version(store, P, D, get_version(store, P, D).version).purged == 0


def test_edits_that_the_first_release_stored_still_replace_the_whole_case(store):
    cases = [Case(id="a", input=1, expected="lost"), Case(id="a", input=1, tags=["t"])]
    stamps = [{"project": P, "dataset": D, "writer": writer, "position": 1} for writer in "xy"]
    store.insert("dataset_changes", [stamps[n] | vars(change_for(case, "edited", n)) for n, case in enumerate(cases)])
    assert (read(store), get_version(store, P, D).version) == (cases[1:], dataset_version(cases[1:]))


def test_an_insert_that_lands_after_it_was_given_up_joins_only_later_versions(store, monkeypatch):
    record_contributions(store, P, D, [failed(1)])
    delayed = []

    def time_out(table, lines):
        delayed.append((table, b"".join(lines)))
        raise StoreError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(store, "insert_encoded", time_out)
        with pytest.raises(StoreError):
            record_contributions(store, P, D, [failed(2)])
    record_contributions(store, P, D, [failed(3)])
    before = get_version(store, P, D)
    store.insert_encoded(*delayed[0])
    store.insert_encoded(*delayed[0])
    assert [case.id for case in read(store, before.version)] == [id_of(1), id_of(3)]
    assert get_version(store, P, D).cases == len(read(store)) == 3


def test_inserts_that_a_replica_sees_out_of_order_or_in_part_wait_for_the_rest(store):
    def row(number, position):
        keys = {"project": P, "dataset": D, "writer": "other", "position": position}
        return keys | vars(change_for(case_from_trace(trace(number)), "picked"))

    create_dataset(store, P, D)
    store.insert("dataset_changes", [row(3, 3), row(1, 2)])
    assert read(store) == []
    store.insert("dataset_changes", [row(2, 2)])
    assert len(read(store)) == 3


def test_adding_one_case_reads_and_writes_the_same_however_large_the_dataset(store, monkeypatch):
    def cost_of_one_more(number):
        moved, query, insert = [], store.query, store.insert
        with monkeypatch.context() as patch:
            patch.setattr(store, "query", lambda *a, **k: moved.append(query(*a, **k)) or moved[-1])
            patch.setattr(store, "insert", lambda table, rows: moved.append(rows) or insert(table, rows))
            record_contributions(store, P, D, [failed(number)])
        return [len(rows) for rows in moved]

    record_contributions(store, P, D, [failed(0)])
    small = cost_of_one_more(1)
    record_contributions(store, P, D, map(failed, range(2, 1000)))
    assert cost_of_one_more(1000) == small


def test_filters_hold_in_the_version_that_is_read(store):
    cases = [
        Case(
            id=f"c{n:02}",
            input=n,
            tags=["Größe"] if n % 10 == 9 else [],
            difficulty="hard" if n > 15 else None,
            context={"metadata": {"category": "refunds"} if n % 2 else {}},
        )
        for n in range(30)
    ]
    first = put_cases(store, P, D, cases).version.version
    edit_case(store, P, D, "c19", {"tags": []})
    assert [case.id for case in read(store, tag=["GRÖSSE", "x"], difficulty=["Hard"])] == ["c29"]
    assert [case.id for case in read(store, first, tag=["größe"], category=["refunds"])] == ["c09", "c19", "c29"]
    held, rest = read(store, first, holdout=True), read(store, first, holdout=False)
    assert held and rest and sorted(held + rest, key=lambda case: case.id) == cases


def test_equal_content_is_one_version_and_projects_are_apart(store):
    first = put_cases(store, P, D, [Case(id="a", input=1)]).version
    second = edit_case(store, P, D, "a", {"expected": 2})
    assert edit_case(store, P, D, "a", {"expected": None}).version == first.version
    assert [one.version for one in list_versions(store, P, D, 10)] == [first.version, second.version, first.version]
    assert list_datasets(store, "other") == []
    with pytest.raises(NotFound):
        get_version(store, "other", D, first.version)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(JSON, JSON)
def test_a_stored_case_reads_back_as_the_same_line(one, other):
    calls = [{"name": "t", "arguments": one, "result": other}]
    case = Case(input=one, expected=other, recorded_tools=calls, source={"output": one})
    assert case_line(case_of([Change(case.id, "edited", "put", 0, change_for(case, "edited").body)])) == case_line(case)


def everything_stored(store):
    return str(stored_rows(store) + store.query("SELECT * FROM runs"))


def test_a_purge_erases_a_user_from_every_version_copy_and_run_and_says_so(store):
    alice = trace(1, user_id="alice", input="my secret")
    record_contributions(store, P, D, [failed(3)])
    clean = get_version(store, P, D)
    record_contributions(store, P, D, [failed(2, earlier=[alice]), failed(4, user_id="alice", input="another secret")])
    whole = get_version(store, P, D)
    cases = read(store)
    put_cases(store, P, "copy", cases)
    remove_cases(store, P, D, [id_of(4)])
    put_cases(store, "other", D, [Case(id=id_of(4), input="theirs")])
    run = Run(
        run_id="r",
        cases=[RunCase(id=case.id, content_hash=case.content_hash, input=case.input) for case in cases],
        trials=[Trial(case_id=case.id, outcome="pass", output=case.input) for case in cases],
    )
    save_run(store, P, run.model_copy(update={"trials": run.trials[:1]}))
    save_run(store, P, run)

    assert find_holders(store, P, [alice.trace_id]).datasets == {"copy": [id_of(2)], D: [id_of(2)]}
    holders = find_holders(store, P, user_id="alice")
    theirs = [id_of(2), id_of(4)]
    assert (holders.datasets, holders.runs) == ({"copy": theirs, D: theirs}, {"r": theirs})
    purge(store, user_id="alice")
    purge(store, user_id="alice")

    assert "secret" not in everything_stored(store) and "alice" not in everything_stored(store)
    assert find_holders(store, P, [alice.trace_id, f"{4:032x}"], "alice") == Holders({}, {})
    record_contributions(store, P, D, [failed(4, rank=9)])
    assert get_version(store, P, D).version == clean.version
    assert [get_version(store, P, D, one.version, allow_purged=True).purged for one in (clean, whole)] == [0, 2]
    assert [case.id for case in read(store, whole.version)] == [id_of(3)]
    assert [(row.pass_rate, row.purged_cases) for row in list_runs(store, P, 10)] == [(1, theirs)]
    assert [trial.output for trial in stored_run(store, P, "r").run.trials] == [None, "question 3", None]
    assert get_version(store, "other", D).cases == 1


def test_a_run_of_a_file_is_found_by_the_user_that_its_cases_name(store):
    cases = [RunCase(id=id, content_hash="", input="hi", user_id=id) for id in ("alice", "bob")]
    save_run(store, P, Run(run_id="r", cases=cases))
    assert find_holders(store, P, user_id="bob").runs == {"r": ["bob"]}


def test_a_shorter_copy_of_a_run_that_is_sent_after_its_purge_goes_with_the_next(store):
    cases = [RunCase(id="a", content_hash="", input="my secret", user_id="alice")]
    for trials in ([Trial(case_id="a", outcome="pass")], []):
        save_run(store, P, Run(run_id="r", cases=cases, trials=trials))
        purge(store, user_id="alice")
        assert "secret" not in everything_stored(store)


def test_both_sides_of_a_shadow_run_are_found_by_an_earlier_turn(store):
    cases, earlier = [RunCase(id=id_of(2), content_hash="", input="first turn")], f"{1:032x}"
    trial = Trial(case_id=id_of(2), outcome="pass", trace_ids=[earlier, f"{2:032x}"])
    save_run(store, P, Run(run_id="production", cases=cases, trials=[trial]))
    save_run(store, P, Run(run_id="candidate", cases=cases))
    assert find_holders(store, P, [earlier]).runs == {"candidate": [id_of(2)], "production": [id_of(2)]}


def test_a_version_is_right_when_the_one_that_it_follows_was_purged_meanwhile(store):
    record_contributions(store, P, D, [failed(1), failed(2)])
    before = get_version(store, P, D)
    purge(store, [f"{1:032x}"])
    store.delete("dataset_versions", "changes > {changes:UInt64}", changes=before.changes)
    assert get_version(store, P, D).version == dataset_version(failed(2).cases)
