"""The traced functions and evaluators under a directory, found by reading the source and never by running it."""

from __future__ import annotations

import ast
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MOST_FILES = 20_000
MOST_DIRECTORIES = 20_000
MAX_FILE_BYTES = 1_000_000

_NOT_THE_PROJECT = {"node_modules", "site-packages", "__pycache__", "build", "dist"}
_DECORATORS = {"agent", "step", "tool", "llm", "retriever", "evaluator"}
_MAKERS = {"evaluator", "judge", "judges", "checks"}


@dataclass(frozen=True, slots=True)
class Definition:
    kind: str  # the decorator's name
    attribute: str
    name: str  # as traces and scores know it
    path: Path  # from the working directory
    line: int
    parameters: frozenset[str]

    @property
    def dotted_path(self) -> str:
        return ".".join(self.path.with_suffix("").parts).removesuffix(".__init__")

    @property
    def spec(self) -> str:
        """Return its name as `spanloop run` takes it."""
        packages = list(itertools.takewhile(lambda each: (each / "__init__.py").exists(), list(self.path.parents)[:-1]))
        if not packages and self.path.parent != Path():
            return f"{self.path.as_posix()}:{self.attribute}"
        root = packages[-1].parent if packages else Path()
        installed = len(root.parts) if str(root.resolve()) in sys.path else 0
        return f"{'.'.join(self.dotted_path.split('.')[installed:])}:{self.attribute}"


def find_definitions() -> list[Definition]:
    """Find the traced functions and evaluators at the top level of the working directory's modules."""
    return [found for path in itertools.islice(_modules(), MOST_FILES) for found in _defined_in(path)]


def _modules() -> Iterator[Path]:
    for directory, below, files in itertools.islice(os.walk("."), MOST_DIRECTORIES):
        if "pyvenv.cfg" in files or "conda-meta" in below:
            below.clear()
            continue
        below[:] = sorted(name for name in below if not (name.startswith(".") or name in _NOT_THE_PROJECT))
        yield from (Path(directory, name) for name in sorted(files) if name.endswith(".py"))


def _defined_in(path: Path) -> Iterator[Definition]:
    try:
        source = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else b""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body if b"spanloop" in source else []
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in statements:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            parameters = frozenset(each.arg for each in (*node.args.args, *node.args.kwonlyargs))
            for decorator in node.decorator_list:
                if (kind := _called(decorator)[-1]) in _DECORATORS:
                    name = _given_name(decorator) or node.name
                    yield Definition(kind, node.name, name, path, node.lineno, parameters)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            target, maker = node.targets[0], _called(node.value)
            if isinstance(target, ast.Name) and _MAKERS.intersection(maker):
                name = _given_name(node.value) or (maker[-1] if maker[-1] not in _MAKERS else target.id)
                yield Definition("evaluator", target.id, name, path, node.lineno, frozenset())


def _called(node: ast.expr) -> list[str]:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).split(".")


def _given_name(node: ast.expr) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    given = [keyword.value for keyword in node.keywords if keyword.arg == "name"]
    given += node.args[:1] if _called(node)[-1] == "judge" else []
    return next((each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str)), None)
