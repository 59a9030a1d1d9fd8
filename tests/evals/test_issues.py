"""The detectors, and how failures fall into issues."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloop
from spanloop_evals import Case, compare, run_experiment
from spanloop_evals._cases import few_of_each_issue
from spanloop_evals._issues import DEFAULT_DETECTORS, DETECTORS, Grouper, Signature, detect, grouping, pattern_of


def found_in(agent, question="Where is order A-1042?", detectors=DEFAULT_DETECTORS):
    """Run an agent, and return what the detectors find in its trace."""
    seen = []

    def look(trace):
        seen.extend((each.detector, each.where) for each in detect(trace, detectors))
        return True

    run_experiment([Case(id="a", input=question)], spanloop.agent(agent, name="support"), look)
    return seen


def tool(result, name="get_order", **options):
    def call(order_id):
        if isinstance(result, Exception):
            raise result
        return result() if callable(result) else result

    return spanloop.tool(call, name=name, **options)


@spanloop.llm(model="m")
def replying(text, finish_reason="stop"):
    spanloop.current_span().set_attribute("gen_ai.response.finish_reasons", [finish_reason])
    spanloop.current_span().set_messages(input="Where is order A-1042?", output=text)
    return text


def admitting_earlier(question):
    tool("Error: no seats")("A-1042")
    replying("Unfortunately there is no seat.")
    return replying("You are welcome. Have a good day!")


def after(result, answer, times=1, order_id="A-1042", **options):
    def agent(question):
        for _ in range(times):
            tool(result, **options)(order_id)
        return answer

    return agent


def handling(question):
    try:
        return tool(TimeoutError("no answer"))("A-1042")
    except TimeoutError:
        return "Sorry, I could not look that up."


def polling(question):
    states = iter(range(9))
    return str([tool(lambda: next(states))("A-1042") for _ in range(6)])


SHIPPED = {"status": "shipped", "parcel": "ZX-99120", "total": 12.5}


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (after(SHIPPED, "Order A-1042 has shipped, as parcel ZX-99120."), []),
        (after({"error": None, "errors": []}, "It has shipped."), []),
        (after("Error rates fell in May", "They fell."), []),
        (polling, []),
        (lambda question: "I cannot cancel it, because it has shipped.", []),
        (admitting_earlier, [("tool_error", "get_order")]),
        (handling, [("tool_error", "get_order")]),
        (after("Error: order not found", "I'm sorry, there is no such order."), [("tool_error", "get_order")]),
        (after({"error": "not found"}, "找不到这个订单。"), [("tool_error", "get_order")]),
        (after({"error": "not found"}, "Your order has shipped."), [("ignored_error", "get_order")]),
        (after(SHIPPED, "It has shipped.", times=4), [("loop", "get_order")]),
        (after("Error: busy", "Sorry.", times=5), [("tool_error", "get_order")]),
        (lambda question: " ", [("empty_reply", "support")]),
        (lambda question: replying("Your order has", "length"), [("cut_off_reply", "support")]),
        (lambda question: "I'm sorry, but I can't help with that.", [("refusal", "support")]),
        (after(SHIPPED, "It is parcel ZX-77777."), [("invented_id", "support")]),
        (after(SHIPPED, "Done.", order_id="B-5555", name="refund"), [("invented_id", "refund")]),
        (after(SHIPPED, "Done.", order_id="B-5555", read_only=True), []),
        (after(SHIPPED, "It cost $99."), []),
        (lambda question: "Use the key AKIA" + "IOSFODNN7EXAMPLE", [("leaked_secret", "support")]),
    ],
)
def test_each_fault_is_found_once_and_its_look_alike_is_not(agent, expected):
    assert found_in(agent) == expected


def test_amounts_are_checked_only_when_that_is_asked_for():
    assert found_in(after(SHIPPED, "It cost $99."), detectors=DETECTORS) == [("invented_amount", "support")]
    assert found_in(after(SHIPPED, "It cost $12.50."), detectors=DETECTORS) == []


def issues(messages, source="detector"):
    """Return the messages' numbers, in groups."""
    grouper, groups = Grouper(), {}
    ids = [grouper.assign(Signature.of(source, "error", "shop", "pay", message))[0] for message in messages]
    for number, id in enumerate(ids):
        groups.setdefault(grouper.kept(id), []).append(number)
    return sorted(groups.values())


@pytest.mark.parametrize(
    "kinds",
    [
        [
            ["Error: not enough seats on flight HAT229", "Error: not enough seats on flight HAT290"],
            ["Error: flight HAT030 not available on date 2024-05-13", "Error: flight X1 not available on date May 2nd"],
            ["Error: total price is 305, but paid 255", "Error: total price is $1,203.50, but paid $8"],
            ["Error: gift card balance is not enough"],
            ["Error: payment method not found"],
            ["Error: user not found"],
        ],
        [
            ["订单A-1042不存在", "订单B-77不存在"],
            ["余额不足：需要305元，仅有12.5元", "余额不足：需要9元，仅有1元"],
            ["Bestellung 4711 wurde am 03.05.2026 storniert", "Bestellung 12 wurde am 1.1.2025 storniert"],
            ["Kunde „Jörg Maß“ ist gesperrt", "Kunde „Li“ ist gesperrt"],
            ["Заказ №123 не найден", "Заказ №98765 не найден"],
        ],
        [
            ["HTTP 429 from https://a.example/v1/x?id=1", "HTTP 429 from https://a.example/v1/y"],
            ["HTTP 503 from https://a.example/v1/x?id=1"],
            ["KeyError: 'order'", "KeyError: 'total'"],
            ["TimeoutError: gave up after 3.0 s", "TimeoutError: gave up after 30 s"],
            ["ValueError: gave up after 3.0 s"],
            ['{"error": "no seat", "request": "req_8f3a"}', '{"error": "no seat", "request": "req_11"}'],
            ['{"error": "card was declined", "request": "req_8f3a"}'],
        ],
        [[f"No account belongs to {name} in this shop" for name in ("Ann Lee", "Bo", "Cy de Vries", "Di", "Ed Wu")]],
    ],
)
def test_wordings_of_one_kind_are_one_issue(kinds):
    numbers = iter(range(100))
    assert issues([each for kind in kinds for each in kind]) == [[next(numbers) for _ in kind] for kind in kinds]


def test_a_judges_reasons_are_grouped_by_what_they_are_about():
    reasons = [
        "The reply promises a delivery date that no tool returned.",
        "The assistant invented a delivery date; no tool result gives that date.",
        "The tone is rude and dismissive.",
        "The agent is dismissive, and its tone rude towards the customer.",
    ]
    assert issues(reasons, "rule") == [[0, 1], [2, 3]]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 10**12), st.uuids(), st.dates(), st.decimals(0, 10**6, places=2))
def test_ids_amounts_and_dates_never_change_a_pattern(number, uuid, date, amount):
    message = f"Refund of ${amount:,} for order A-{number} ({uuid}) was refused on {date}"
    assert pattern_of(message) == "Refund of … for order … (…) was refused on …"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(max_size=40), max_size=12))
def test_a_restart_gives_every_failure_the_issue_that_it_had(messages):
    signatures, first, second = (
        [Signature.of("detector", "error", "s", "t", each) for each in messages],
        Grouper(),
        Grouper(),
    )
    stored = {}
    for id, signature in map(first.assign, signatures):
        stored.setdefault(id, signature)
    second.learn(stored.items())
    assert all(id in stored for id, _ in map(second.assign, signatures))


def test_the_number_of_issues_is_bounded():
    rng, grouper, ids = random.Random(1), Grouper(), {}

    def word():
        return "".join(rng.choices("abcdefghij", k=8))

    for where in [*["pay"] * 200, *(word() for _ in range(1500))]:
        id, _ = grouper.assign(Signature.of("detector", "error", "shop", where, f"{word()} {word()}"))
        ids.setdefault(where, set()).add(id)
    assert len(ids["pay"]) == grouping.MAX_IN_ONE_PLACE + 1
    assert len(set().union(*ids.values())) == grouping.MAX_ISSUES + 1


def failed_case(id, reason):
    return Case.model_validate({"id": id, "input": id, "source": {"failures": [{"evaluator": "e", "reason": reason}]}})


def test_a_files_cases_fall_into_issues_and_the_gate_says_which_were_fixed():
    cases = [failed_case(f"date{n}", f"It invented the date May {n + 1}.") for n in range(8)]
    cases += [failed_case(f"rude{n}", "The tone is rude.") for n in range(3)] + [Case(id="plain", input="plain")]
    assert [case.id for case in few_of_each_issue(cases, 2)] == ["date0", "date1", "rude0", "rude1", "plain"]

    def good(output):
        return output

    base = run_experiment(cases, lambda input: input == "plain", good)
    new = run_experiment(cases, lambda input: input != "rude0", good)
    assert [(each.cases, each.passed) for each in new.issues] == [(8, 8), (3, 2)]
    assert [each.status for each in compare(base, new).issues] == ["fixed", "partly fixed"]
    assert [each.status for each in compare(new, base).issues] == ["worse", "worse"]
    assert new.issues[0].title == "The rule e fails: It invented the date …."
