"""Any other library for which an OpenInference instrumentor is installed, or could be."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from importlib.metadata import EntryPoint, PackageNotFoundError, distribution

from .clients import ClientTracer
from .openinference import Instrumentor, installed

# Libraries that are worth a warning when they are imported without their instrumentor.
_KNOWN_LIBRARIES = {
    "autogen-agentchat": "autogen_agentchat",
    "crewai": "crewai",
    "dspy": "dspy",
    "google-genai": "google.genai",
    "groq": "groq",
    "haystack": "haystack",
    "litellm": "litellm",
    "llama-index": "llama_index.core",
    "mistralai": "mistralai",
    "smolagents": "smolagents",
}
_MODEL_CLIENTS = ("bedrock", "google-genai", "groq", "litellm", "mistralai", "vertexai")


def integrations(without: Collection[str]) -> dict[str, Callable[[], None]]:
    """Return, by name, a function that arranges for each library to be traced or warned of."""
    found = {name: _library_of(entry) for name, entry in installed().items() if name not in without}
    return {
        name: _instrumentor(name, library).register for name, library in (found | _KNOWN_LIBRARIES).items() if library
    }


def _instrumentor(name: str, library: str) -> Instrumentor:
    instrumentor = Instrumentor(name, library, f"openinference-instrumentation-{name}")
    if name in _MODEL_CLIENTS:
        instrumentor.tracer_class = ClientTracer
    return instrumentor


def _library_of(entry: EntryPoint) -> str | None:
    """Return the package that an instrumentor patches, or None if that is not installed.

    By convention an instrumentor's `instruments` extra names the distribution. Its outermost package is the one.
    """
    for requirement in (entry.dist.requires if entry.dist else None) or ():
        if name := re.match(r"""([\w.-]+).*extra\s*==\s*["']instruments["']""", requirement):
            try:
                files = distribution(name[1]).files or ()
            except PackageNotFoundError:
                continue
            packages = [file.parts[:-1] for file in files if file.name == "__init__.py"]
            outermost = min(packages, key=len, default=())
            return ".".join(outermost) or None
    return None
