"""What a piece of source says, without its layout, comments, docstrings or the parser's release."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores", "returns", "simple", "str"}

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True, slots=True)
class _File:
    functions: dict[tuple[str, int], list[_Function]]  # by name and first line, as a code object gives them
    assignments: dict[str, list[ast.expr]]  # at the top level


def function_shape(function: types.FunctionType) -> str:
    """Return the function's source, with that of the module's constants that it names; without source, its bytecode."""
    code = function.__code__
    linecache.checkcache(code.co_filename)  # the module may have been edited and loaded again
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    file = _read(source)
    nodes = file.functions.get((code.co_name, code.co_firstlineno), [])
    if len(nodes) > 1:
        # A lambda also holds the code of those inside it, which come later.
        nodes = [node for node in nodes if _compiles_to(source, node, code)][-1:] or nodes
    if not nodes:
        return _bytecode(code, function.__doc__)
    shapes = sorted({_shape(node, named=False) for node in nodes})
    return "".join(shapes) + _constants(nodes[0], code, file)


def definition_shape(definition: type | types.ModuleType) -> str:
    """Return a class's or a module's source, else its name."""
    try:
        source = inspect.getsource(definition)
        # Dedenting would change the text of multi-line strings.
        tree = ast.parse(f"if 1:\n{source}").body[0] if source.startswith((" ", "\t")) else ast.parse(source)
    except (OSError, TypeError, SyntaxError):
        return definition.__name__
    assert isinstance(tree, (ast.If, ast.Module))
    return _shape(tree.body)


@functools.lru_cache(maxsize=16)
def _read(source: str) -> _File:
    file = _File({}, {})
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return file
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            file.functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            first = node.decorator_list[0] if node.decorator_list else node
            file.functions.setdefault((node.name, first.lineno), []).append(node)
    for statement in tree.body:
        if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)) and statement.value:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                for name in _names(target):
                    file.assignments.setdefault(name, []).append(statement.value)
    return file


def _constants(function: _Function, code: types.CodeType, file: _File) -> str:
    # Their source and not their values: `KEY = os.environ[...]` must give every worker the same version.
    found: dict[str, str] = {}
    waiting = _names(function.body) - {*code.co_varnames, *code.co_freevars, *code.co_cellvars}
    while waiting := (waiting & file.assignments.keys()) - found.keys():
        name = waiting.pop()
        found[name] = _shape(file.assignments[name])
        waiting |= _names(file.assignments[name])
    return "".join(f";{name}={shape}" for name, shape in sorted(found.items()))


def _names(nodes: Any) -> set[str]:
    roots = nodes if isinstance(nodes, list) else [nodes]
    return {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}


def _shape(node: Any, *, named: bool = True) -> str:
    if isinstance(node, list):
        return "[" + ",".join(_shape(part) for part in node if not _is_inert(part)) + "]"
    if isinstance(node, ast.JoinedStr):
        return _shape(_merge_literals(node.values))
    if isinstance(node, ast.arg):
        return node.arg
    if not isinstance(node, ast.AST):
        return ascii(node)  # repr depends on the release's Unicode tables
    fields = {name: part for name, part in ast.iter_fields(node) if name not in _IGNORED_FIELDS}
    if not named:
        fields.pop("name", None)
    if "decorator_list" in fields:
        fields["decorator_list"] = [part for part in fields["decorator_list"] if not _is_evaluator_decorator(part)]
    # Newer releases add fields that are empty for the same source.
    parts = [f"{name}={_shape(part)}" for name, part in sorted(fields.items()) if part not in (None, [])]
    return f"{type(node).__name__}({','.join(parts)})"


def _is_inert(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _is_evaluator_decorator(node: ast.expr) -> bool:
    """Tell whether a decorator is `@evaluator`, whose options change no verdict."""
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2] == "evaluator"


def _merge_literals(values: list[ast.expr]) -> list[Any]:
    """Join an f-string's literal pieces. Python releases split them in different places, and some leave empty ones."""
    merged: list[Any] = []
    for literal, group in itertools.groupby(values, lambda value: isinstance(value, ast.Constant)):
        parts: list[Any] = list(group)
        merged += ["".join(part.value for part in parts)] if literal else parts
    return [part for part in merged if part != ""]


def _compiles_to(source: str, candidate: _Function, code: types.CodeType) -> bool:
    """Tell whether one of several lambdas on a line is the source of the code.

    Before Python 3.11, code records its line but no column. So the file is compiled again with the other lambdas moved
    down a line, which leaves this one alone able to give equal code.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # importing the file has shown them already
        tree = ast.parse(source)
        lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == candidate.lineno]
        own = {inner for node in lambdas if node.col_offset == candidate.col_offset for inner in ast.walk(node)}
        for other in set(lambdas) - own:
            other.lineno, other.end_lineno = other.lineno + 1, (other.end_lineno or other.lineno) + 1
        module = compile(tree, code.co_filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code in _nested_code(module)


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested_code(constant)


def _bytecode(code: types.CodeType, docstring: str | None) -> str:
    def constant(part: Any) -> Any:
        if isinstance(part, types.CodeType):
            return _bytecode(part, None)
        return sorted(map(ascii, part)) if isinstance(part, frozenset) else part

    constants = [None if part == docstring else constant(part) for part in code.co_consts]
    return ascii((code.co_code, code.co_names, code.co_varnames, constants))
