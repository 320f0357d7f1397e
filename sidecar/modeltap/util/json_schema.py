"""Validate text against a user's JSON Schema. Remote references are never fetched."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
lazy from jsonschema import Draft202012Validator, SchemaError, validators
lazy from jsonschema.exceptions import best_match
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable
lazy from referencing.jsonschema import DRAFT202012

from modeltap.util.json_depth import check_json_depth

MAX_QUOTED_CHARS = 120

type KeywordWrapper = Callable[[dict[str, Any]], dict[str, Any]]


def find_schema_error(schema: dict[str, Any]) -> str:
    """Return the reason why `schema` is not a usable JSON Schema, or ""."""
    return _find_encoded_schema_error(msgspec.json.encode(schema))


@lru_cache(maxsize=1024)
def _find_encoded_schema_error(encoded: bytes) -> str:
    def resolve_references(resource: Any, resolver: Any) -> None:
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            resolver.lookup(resource.contents["$ref"])
        for subresource in resource.subresources():
            resolve_references(subresource, resolver.in_subresource(subresource))

    validator = _get_validator(encoded)
    try:
        validator.check_schema(validator.schema)
        root = DRAFT202012.detect(validator.schema).create_resource(validator.schema)
        resolve_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        return f"{truncate_quote(error.message)} (at {error.json_path})"
    except Unresolvable as error:
        return f"$ref {error.ref} is not in the schema itself, and nothing is fetched"
    return ""


def find_violation(
    text: str, schema: dict[str, Any], wrap_keywords: KeywordWrapper | None = None
) -> str:
    """Return how `text` violates `schema`, or "". `wrap_keywords` overrides keyword validators."""
    try:
        value = msgspec.json.decode(check_json_depth(text))
    except msgspec.DecodeError, RecursionError, UnicodeError:
        # A code fence breaks an application's JSON parser, so it is a violation too.
        return "is not JSON" + (": it has a code fence" if "```" in text else "")
    validator = _get_validator(msgspec.json.encode(schema))
    if wrap_keywords:
        validator_class = validators.extend(type(validator), wrap_keywords(validator.VALIDATORS))  # type: ignore[no-untyped-call]
        validator = validator_class(_strip_dialect(validator.schema), registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable, RecursionError:
        return "cannot be validated: a $ref is unresolvable or infinitely recursive"
    return (
        f"breaks the schema at {truncate_quote(error.json_path)}: {truncate_quote(error.message)}"
        if error
        else ""
    )


@lru_cache(maxsize=1024)
def _get_validator(encoded: bytes) -> Any:
    schema = msgspec.json.decode(encoded)
    has_dialect = isinstance(schema.get("$schema"), str)
    validator_class = validators.validator_for(schema if has_dialect else {}, Draft202012Validator)
    return validator_class(
        schema, registry=Registry()
    )  # the default registry fetches a remote $ref


def _strip_dialect(node: Any) -> Any:
    """Remove `$schema` keys, which make jsonschema revert to its built-in keyword validators."""
    if isinstance(node, list):
        return [_strip_dialect(item) for item in node]
    if isinstance(node, dict):
        members = (
            pair for pair in node.items() if pair[0] != "$schema" or type(pair[1]) is not str
        )
        return {name: _strip_dialect(value) for name, value in members}
    return node


def truncate_quote(text: str) -> str:
    return text if len(text) <= MAX_QUOTED_CHARS else text[:MAX_QUOTED_CHARS] + "…"
