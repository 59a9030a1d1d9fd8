"""Arguments that a framework passes to a tool by itself, such as the run's context.

They are left out of a span. They hold the whole run and its dependencies, and differ from one call to the next.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from inspect import Parameter

# By top-level package and class name, so that none of these libraries has to be imported. Subclasses count.
_CLASSES = {
    ("agents", "RunContextWrapper"),
    ("fastmcp", "Context"),
    ("google", "ReadonlyContext"),
    ("langchain_core", "BaseCallbackManager"),
    ("langchain_core", "BaseRunManager"),
    ("langgraph", "BaseStore"),
    ("langgraph", "Runtime"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
    ("strands", "ToolContext"),
    ("workflows", "Context"),
}
# LangChain passes these as plain dicts and strings, so only the annotation tells them. It may be unresolved text.
_ANNOTATIONS = re.compile(r"\b(RunnableConfig|Injected(State|Store|ToolArg|ToolCallId))\b")


def injected_parameters(parameters: Iterable[Parameter]) -> set[str]:
    return {parameter.name for parameter in parameters if _ANNOTATIONS.search(str(parameter.annotation))}


@lru_cache(maxsize=1024)
def is_injected(kind: type) -> bool:
    return any((str(base.__module__).partition(".")[0], base.__name__) in _CLASSES for base in kind.__mro__)
