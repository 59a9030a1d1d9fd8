"""Which tool wrote a record, told from its keys, and what the record holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spanloop_collector.importing import jaeger, langfuse, langsmith, otlp, phoenix
from spanloop_collector.importing.files import LISTS, BadFile, Record
from spanloop_collector.importing.values import Item, snake

_WRAPPERS = ("trace", "result")  # of one object: Tempo's and Langfuse's, and that of Jaeger's newer API


class Reader:
    """Reads the records of one import, from all of its files. Call `finish` after the last."""

    def __init__(self) -> None:
        self.tools: dict[str, None] = {}  # those that were met, in order
        self._langfuse, self._phoenix = langfuse.Langfuse(), phoenix.Phoenix()

    def read(self, record: Record) -> Iterator[Item]:
        try:
            yield from self._items(record.value)
        except KeyError as error:
            raise BadFile(f"{record.place}: the record lacks {error}") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadFile(f"{record.place}: {error}") from None
        except (TypeError, AttributeError) as error:
            raise BadFile(f"{record.place}: a field has another type than its tool writes ({error})") from None

    def finish(self) -> Iterator[Item]:
        yield from self._langfuse.finish()
        yield from self._phoenix.finish()

    def close(self) -> None:
        self._langfuse.waiting.close()
        self._phoenix.waiting.close()

    def _items(self, value: dict[str, Any] | bytes) -> Iterator[Item]:
        if isinstance(value, bytes) or otlp.is_request(value):
            self.tools["OTLP"] = None
            yield from [value] if isinstance(value, bytes) else otlp.read(value)
            return
        keys = snake(value)
        readers = (
            ("Jaeger", jaeger.is_trace(value), jaeger.read),
            ("LangSmith", langsmith.is_record(keys), langsmith.read),
            ("Phoenix", phoenix.is_record(keys), self._phoenix.read),
            ("Langfuse", langfuse.is_record(keys), self._langfuse.read),
        )
        for tool, is_its, read in readers:
            if is_its:
                self.tools[tool] = None
                yield from read(value)
                return
        lists = [value[key] for key in LISTS if isinstance(value.get(key), list)]
        inner = [value[key] for key in _WRAPPERS if isinstance(value.get(key), dict)]
        if not lists and not inner and value:
            advice = (
                "; for cases, see `spanloop dataset import`" if keys.keys() & {"input", "inputs", "question"} else ""
            )
            tools = "OTLP, Tempo, Jaeger, Langfuse, LangSmith or Phoenix"
            raise ValueError(f"this is no trace, span or score of {tools}: it has {', '.join(value):.200}{advice}")
        for each in (*inner, *(item for items in lists for item in items)):
            yield from self._items(each)
