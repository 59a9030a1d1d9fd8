"""What a run is bound to: the versions of code, prompts and tools."""

from __future__ import annotations

import functools
import hashlib
import inspect
import linecache
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spanloop_evals._evaluation import fingerprint, function_shape
from spanloop_evals._experiments.signatures import definition_of
from spanloop_evals._traces import Trace


def code_name(function: Callable[..., Any]) -> str:
    found = definition_of(function)
    return f"{getattr(found, '__module__', '')}:{getattr(found, '__qualname__', type(function).__name__)}"


def code_version(function: Callable[..., Any]) -> str:
    """Return a version of the source alone. A task's closure and attributes are state, which changes as it runs."""
    found = definition_of(function)
    return fingerprint(function_shape(found) if inspect.isfunction(found) else code_name(function))


def git_commit(function: Callable[..., Any]) -> str | None:
    """Return the commit of the repository that holds the function, with "-dirty" if tracked files have changed."""
    code = getattr(definition_of(function), "__code__", None)
    folder = Path(code.co_filename).parent if code else Path()
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    commit = next((line.split()[-1].decode() for line in lines if line.startswith(b"# branch.oid")), "")
    if not commit.isalnum():
        return None
    return commit if all(line.startswith(b"#") for line in lines) else f"{commit}-dirty"


def seen_versions(trace: Trace) -> tuple[list[str], list[str], list[str]]:
    """Return the models, system prompts and decorated tools that a trace used."""
    models, prompts, tools = set(), set(), set()
    for span in trace.spans:
        if span.kind == "llm":
            models |= {span.model} if span.model else set()
            prompts |= {_hash(m.content) for m in span.input_messages if m.role == "system" and m.content}
        elif span.kind == "tool":
            path, line = span.attributes.get("code.file.path"), span.attributes.get("code.line.number")
            source = _source_hash(path, line) if isinstance(path, str) and isinstance(line, int) else None
            tools.add(f"{span.tool_name}@{source}" if source else span.tool_name or span.name)
    return sorted(models), sorted(prompts), sorted(tools)


@functools.lru_cache(maxsize=1024)
def _source_hash(path: str, line: int) -> str | None:
    try:
        block = inspect.getblock(linecache.getlines(path)[line - 1 :])
    except Exception:  # the file has changed since it was imported
        return None
    return _hash("".join(block)) if block else None


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
