"""The schema check: validates the answer against the requested JSON Schema."""

import asyncio
import re
from functools import partial
from typing import Any

import msgspec
import regex
lazy from jsonschema import ValidationError

from modeltap.guard.checks.context import CheckContext, CpuDeadline, Score, SkippedError
from modeltap.util import json_schema


async def check_schema(context: CheckContext) -> Score:
    schema = context.conversation.schema if context.policy.schema is None else context.policy.schema
    if schema is None and not context.conversation.wants_json:
        raise SkippedError("there is no schema")
    if context.answer.tool_calls or context.answer.refused:
        raise SkippedError("schemas do not apply to tool calls or refusals")
    violation = await asyncio.to_thread(_find_violation, context.answer.text, schema or {})
    return (0, f"the answer {violation}") if violation else (1, "")


def _find_violation(text: str, schema: dict[str, Any]) -> str:
    schema_error = json_schema.find_schema_error(schema)
    if all(f"'{name}Properties'" in str(schema) for name in ("pattern", "unevaluated")):
        schema_error = "patternProperties with unevaluatedProperties cannot be given a timeout"
    if not schema_error:
        return json_schema.find_violation(text, schema, partial(_wrap_keywords, CpuDeadline()))
    if syntax_error := json_schema.find_violation(text, {}):
        return syntax_error
    raise SkippedError(f"the schema cannot be used: {schema_error}")


def _wrap_keywords(deadline: CpuDeadline, keywords: dict[str, Any]) -> dict[str, Any]:
    """Apply `deadline` to jsonschema's keywords, whose `re` calls can hold the GIL indefinitely."""

    def is_match(pattern: str, text: str) -> bool:
        return bool(
            regex.search(pattern, text, timeout=deadline.get_remaining_seconds(), concurrent=True)
        )

    def apply_keyword(name: str, validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        deadline.get_remaining_seconds()
        if name == "pattern":
            is_mismatch = isinstance(instance, str) and not is_match(value, instance)
            return (
                [ValidationError(f"{instance!r} does not match {value!r}")] if is_mismatch else []
            )
        if name == "uniqueItems" and value and isinstance(instance, list):
            distinct = {msgspec.json.encode(item, order="sorted") for item in instance}
            return [ValidationError("its items repeat")] if len(distinct) < len(instance) else []
        if name.endswith("Properties") and isinstance(instance, dict):
            # Replace each pattern with a literal alternation of the keys that it matches.
            expanded_patterns: dict[str, Any] = {}
            for pattern, subschema in schema.get("patternProperties", {}).items():
                names = [rf"\A{re.escape(key)}\Z" for key in instance if is_match(pattern, key)]
                expanded_patterns["|".join([f"(?!)(?#{len(expanded_patterns)})", *names])] = (
                    subschema
                )
            schema = (
                schema | {"patternProperties": expanded_patterns} if expanded_patterns else schema
            )
            value = schema[name]
        return keywords[name](validator, value, instance, schema)

    return {name: partial(apply_keyword, name) for name in keywords}
