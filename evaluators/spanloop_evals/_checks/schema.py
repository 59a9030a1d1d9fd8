"""JSON Schema validation that stays off the network and the disk."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spanloop_evals._data import first, parse, preview

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator


def compile_schema(schema: Any) -> Validator:
    """Compile a schema from an object or its JSON text.

    Raises ValueError for one that is invalid or that refers outside itself.
    """
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = parse(schema)
    if not isinstance(schema, dict):
        raise ValueError(f"a JSON Schema is a table, or JSON text that holds an object, not {preview(schema, 60)!r}")
    try:
        draft = validator_for(schema, Draft202012Validator)
        draft.check_schema(schema)
    except (SchemaError, TypeError, AttributeError) as error:
        raise ValueError(f"not a valid JSON Schema: {getattr(error, 'message', error)}") from None
    _check_references(schema)
    # jsonschema's default registry downloads what it does not know; an empty one cannot.
    return draft(schema, registry=Registry(), format_checker=draft.FORMAT_CHECKER)


def _check_references(schema: dict[str, Any]) -> None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    pending = [(Registry().resolver_with_root(root), root)]
    while pending:
        resolver, resource = pending.pop()
        reference = first(resource.contents, "$ref", "$dynamicRef") if isinstance(resource.contents, dict) else None
        try:
            if reference is not None:
                resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"the schema refers to {reference!r}, which is not in it; nothing is fetched") from None
        pending += ((resolver.in_subresource(inner), inner) for inner in resource.subresources())


def describe(errors: list[ValidationError]) -> str:
    from jsonschema.exceptions import best_match

    error = best_match(errors)
    more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    return f"{error.json_path}: {preview(error.message)}{more}"
