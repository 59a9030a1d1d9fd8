import functools
import importlib.util
import itertools
import json
import operator
import os
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import pydantic
import pytest

import spanloop_evals
from spanloop_evals import evaluator
from spanloop_evals._evaluation.fingerprints import fingerprint

PLAIN = """
from spanloop_evals import evaluator
LIMIT = 10
@evaluator
def short(output):
    return len(output) < LIMIT and 'a' in output
"""
RESTYLED = '''
import spanloop_evals

UNUSED = 3

@spanloop_evals.evaluator(guardrail=True, name="other")
def renamed(
    output: str,
) -> bool:
    """A docstring."""
    # A comment.
    return (len(output) < LIMIT) and (u"a" in output)

LIMIT: int = 1_0
short = renamed
'''
VARIED = r'''
import dataclasses, enum, functools, json, operator, os, re
from spanloop_evals import evaluator

WORDS = {"refund", "🫨", "b"}
PID = os.getpid()

class Level(enum.Enum):
    HIGH = 2

@dataclasses.dataclass
class Longer:
    """Callable."""
    limit: int
    def __call__(self, output):
        return len(output) > self.limit

def make(*parts):
    @functools.lru_cache
    def cached(text):
        return parts
    async def inner(output, expected=frozenset("abc")):
        width = 3
        match output:
            case {"a": [first, *_]} if first:
                return f"{first!r:>{width}} {width=} {{x}}" "tail" f"{PID:{width}.2f}{'🫨'}" in WORDS
        try:
            return [cached(x) async for x in output][1:]
        except ValueError:
            pass
    return inner

pair = (lambda output: len(output) > 1), (lambda output: len(output) < 1)
parts = re.compile("a+", re.I), Level.HIGH, WORDS, json.loads, operator.gt, Longer, "ab".startswith, 0.1
functions = make(*parts), Longer(3), Longer(3).__call__, *pair, functools.partial(lambda n, output: n, 2)
print(json.dumps([evaluator(function).version for function in functions]))
'''
PINNED = ["0b4dcad7c955", "44e50f4dd52b", "2f843b699f55", "76ef593e9271", "e9712056d0b9", "8ce6f1e7d4d8"]


@pytest.fixture
def load(tmp_path):
    def load(source):
        path = tmp_path / "user_evals.py"  # the same file each time, as when a person edits it
        path.write_text(source)
        os.utime(path, (0, next(seconds)))
        spec = importlib.util.spec_from_file_location("user_evals", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    seconds = itertools.count(1000)
    return load


def all_differ(*values):
    return len({fingerprint(value) for value in values}) == len(values)


def test_style_does_not_count_and_meaning_does(load):
    version = load(PLAIN).short.version
    assert load(RESTYLED).short.version == version
    for old, new in [("<", ">"), ("10", "11"), ("'a'", "'b'"), ("and", "or")]:
        assert load(PLAIN.replace(old, new)).short.version != version


def interpreter(release):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for found in (*pyenv.glob(f"versions/{release}.*/bin/python"), shutil.which(f"python{release}")):
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    pytest.skip(f"Python {release} is not installed")


@pytest.mark.parametrize("release", ["3.10", "3.11", "3.12", "3.13"])
def test_versions_are_the_same_on_every_python_and_never_change(release, tmp_path):
    (tmp_path / "varied.py").write_text(VARIED, encoding="utf-8")
    # The other interpreters have no packages installed, so they get only the modules that define and fingerprint.
    library = tmp_path / "lib"
    copy = shutil.copytree(Path(spanloop_evals.__file__).parent, library / "spanloop_evals")
    (copy / "_evaluation/__init__.py").write_text("from spanloop_evals._evaluation.definition import *")
    env = os.environ | {"PYTHONPATH": str(library)}
    printed = subprocess.check_output([interpreter(release), tmp_path / "varied.py"], env=env)
    assert json.loads(printed) == PINNED


def test_closures_defaults_and_partials_count():
    def make(value):
        return lambda output: value

    def with_default(value):
        return lambda output, *, expected=value: expected

    @dataclass
    class Limits:
        most: int

    class Reply(pydantic.BaseModel):
        text: str

    values = [1, 1.5, True, "1", None, [1], {1}, {1: 1}, re.compile("a"), re.compile("a", re.I), operator.gt]
    values += [operator.lt, Limits(1), Limits(2), Limits, Reply, Reply(text="a"), Reply(text="b"), make(1), make(2)]
    values += [re.compile("a").search, re.compile("b").search, operator.itemgetter(0), operator.itemgetter(1)]
    partials = [functools.partial(make, value) for value in values]
    assert all_differ(*map(make, values), *map(with_default, values), *partials)
    assert fingerprint(make({"a": 1, "b": 2})) == fingerprint(make({"b": 2, "a": 1}))
    assert fingerprint(make(threading.Lock())) == fingerprint(make(threading.Lock()))


def test_a_callable_objects_settings_count():
    class Slotted:
        __slots__ = ("_limit",)

        def __init__(self, limit):
            self._limit = limit

        def __call__(self, output):
            return len(output) < self._limit

    class Roomy(Slotted):
        def __init__(self, limit):
            self.limit = limit

    assert all_differ(Slotted(1), Slotted(2), Roomy(1), Roomy(2), Slotted(1).__call__, Slotted(2).__call__)
    assert fingerprint(Slotted(1)) == fingerprint(Slotted(1))


def test_a_decorators_arguments_and_the_function_under_it_count():
    def at_least(threshold, function):
        return functools.wraps(function)(lambda output: function(output) >= threshold)

    assert all_differ(at_least(1, len), at_least(2, len), at_least(1, sum))


def test_lambdas_on_one_line_are_told_apart():
    n = 1
    assert all_differ(lambda x: x > n, lambda x: x < n, lambda x: x > 2, lambda x: x.a, lambda x: json.loads(x))
    first, _ = (lambda x: x > n), (lambda x: x < n)
    assert fingerprint(first) == fingerprint(lambda x: x > n)


def test_code_without_source_still_has_a_version():
    def typed(text):
        return eval(compile(text, "<stdin>", "eval"))

    assert fingerprint(typed("lambda x: x in {1, 2}")) == fingerprint(typed("lambda x: (x in {1,2})"))
    assert all_differ(typed("lambda x: x > 1"), typed("lambda x: x > 2"), typed("lambda x: x < 1"))


def test_called_functions_count_only_through_depends_on(load):
    source = """
from spanloop_evals import evaluator
def clean(text): return text.lower()
def same(output): return clean(output) == "a"
alone, with_clean = evaluator(same), evaluator(same, depends_on=[clean])
"""
    before, after = load(source), load(source.replace("lower", "upper"))
    assert before.alone.version == after.alone.version
    assert before.with_clean.version != after.with_clean.version
    assert evaluator(before.same, version="v2").version == "v2"


def test_cycles_and_shared_parts_end():
    graph = []
    graph.append(graph)
    for _ in range(60):
        graph = [graph, graph]
    assert all_differ(graph, graph[0])
