"""Loads and validates a suite: an endpoint and its fixed test cases."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from modeltap.config.yaml_file import Document, format_suggestion
from modeltap.evals.apis import APIS, build_request
from modeltap.evals.endpoints import resolve_endpoint as resolve_endpoint
from modeltap.evals.records import Api, Case, Checks
from modeltap.records.errors import InputError, check_format_version
from modeltap.util import json_schema

VERSION = 1
MAX_CASES = 20_000
MAX_SAMPLES = 1000
OUTPUT_LIMITS = "max_tokens", "max_completion_tokens"
DEFAULT_OUTPUT_LIMIT = 2048  # the spending cap requires an output limit on every call
KEY_VARIABLE_PATTERN = "([A-Z_][A-Z0-9_]*|[a-z_]+)?"
RESERVED_PARAMETERS = "model", "messages", "system", "tools", "stream", "api_key"

type KeyPath = tuple[str | int, ...]
type Count = Annotated[int, Meta(ge=1)]
type Amount = Annotated[float, Meta(ge=0, le=1e9)]
type Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    calls: Count = 2000  # retries included
    tokens: Count = 1_000_000
    money: Positive | None = None  # in the currency of the prices
    per_minute: Positive = 120
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 4
    retries: Annotated[int, Meta(ge=0, le=10)] = 3
    timeout: Positive = 120  # seconds, for each call
    give_up_after: Count = 5  # consecutive failures


class Prices(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Prices per million tokens."""

    input: Amount
    output: Amount

    def compute_money(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class Suite(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`load` applies the defaults to the suite and to each case."""

    version: int = VERSION
    name: str = ""
    api: Api
    endpoint: str = ""
    key_env: str = ""  # the environment variable with the API key; if empty, no key is sent
    region: str = ""
    model: str
    system: str = ""
    parameters: dict[str, Any] = {}
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] = 1
    fixtures: dict[str, str] = {}  # paths, by name
    prices: Prices | None = None
    limits: Limits = Limits()
    cases: tuple[Case, ...] = ()


def load(path: Path) -> Suite:
    if not os.path.lexists(path):
        raise InputError(f"there is no suite at {path}: write one with `modeltap canary init`")
    document = Document(path)
    if not isinstance(document.value, dict):
        raise document.build_error(
            (), "a suite needs `api`, `model` and `cases`: see `canary init`"
        )
    values, typed = _select_non_null(document.value), document.build_typed_value()
    check_format_version(path, values.get("version"), VERSION)
    if values.get("version", str(VERSION)) != str(VERSION):
        raise document.build_error(["version"], f"this modeltap reads suites of version {VERSION}")
    raw_cases = values.pop("cases", None)
    if isinstance(values.get("api"), str):
        values["api"] = values["api"].lower()
    if isinstance(values.get("fixtures"), list):
        values["fixtures"] = {str(name): name for name in values["fixtures"]}
    suite = convert_value(document, (), values | _select_non_null(typed, "parameters"), Suite)
    suite = _apply_endpoint(document, suite)
    _check_parameters(document, (), suite.parameters)
    if not suite.model.strip():
        raise document.build_error(["model"], "`model` is empty")
    if suite.limits.money and not suite.prices:
        raise document.build_error(["limits", "money"], "`limits.money` needs the suite's `prices`")
    if not isinstance(raw_cases, list) or not 1 <= len(raw_cases) <= MAX_CASES:
        raise document.build_error(["cases"], f"`cases` must be a list of 1 to {MAX_CASES:,} cases")

    cases: dict[str, Case] = {}
    for index, pair in enumerate(zip(raw_cases, typed["cases"], strict=True)):
        case = _parse_case(document, ("cases", index), suite, *pair)
        if cases.setdefault(case.id, case) is not case:
            raise document.build_error(
                ["cases", index, "id"], f"another case has the ID {case.id!r}"
            )
    return replace(
        suite,
        name=suite.name or path.stem,
        parameters=_merge_parameters(suite, {}),
        fixtures={name: str(path.parent / file) for name, file in suite.fixtures.items()},
        cases=tuple(cases.values()),
    )


def convert_value[Record: Struct](
    document: Document, key_path: KeyPath, value: Any, struct_type: type[Record]
) -> Record:
    """Convert `value` to `struct_type`. Errors report the line of `key_path`."""
    try:
        return msgspec.convert(value, struct_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `")
    segments = re.findall(r"\.(\w+)|\[(\d+)\]", path)
    key_path += tuple(name or int(index) for name, index in segments)
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        nested_types = {"checks": Checks, "limits": Limits, "prices": Prices}
        known = (
            nested_types.get(segments[-1][0], struct_type).__struct_fields__
            if segments
            else struct_type.__struct_fields__
        )
        hint = format_suggestion(unknown[1], known) or f": expected one of {', '.join(known)}"
        raise document.build_error((*key_path, unknown[1]), f"unknown name {unknown[1]!r}{hint}")
    if missing := re.fullmatch("Object missing required field (.*)", problem):
        raise document.build_error(key_path, f"{missing[1]} is missing")
    name = next((segment for segment in reversed(key_path) if isinstance(segment, str)), "file")
    if name == "api":
        problem = f"it must be one of {', '.join(APIS)}"
    elif problem.startswith("Expected `str") and problem.endswith(("`object`", "`array`")):
        problem = "expected text (put it in quotes if it has a colon, or starts with { or [)"
    raise document.build_error(key_path, f"bad `{name}`: {problem}")


def get_tool_name(tool: dict[str, Any]) -> str:
    return str(tool.get("function", tool).get("name") or tool.get("type") or "")


def get_output_limit_name(endpoint: str) -> str:
    """Newer OpenAI models reject max_tokens; many compatible servers ignore its successor."""
    return OUTPUT_LIMITS[bool(re.match(r"https://[^/]*\.(openai|azure)\.com/", endpoint))]


def _apply_endpoint(document: Document, suite: Suite) -> Suite:
    if not re.fullmatch(KEY_VARIABLE_PATTERN, suite.key_env):
        problem = "`key_env` is the name of an environment variable, such as MY_KEY, and not a key"
        raise document.build_error(["key_env"], problem)
    if "endpoint" in document.value and not suite.endpoint:
        raise document.build_error(["endpoint"], "`endpoint` is empty: set a URL, or omit it")
    try:
        endpoint, key_env = resolve_endpoint(suite.api, suite.endpoint, suite.key_env, suite.region)
    except InputError as error:
        raise document.build_error(["endpoint"], str(error)) from None
    return replace(suite, endpoint=endpoint, key_env=key_env)


def _parse_case(document: Document, key_path: KeyPath, suite: Suite, text: Any, typed: Any) -> Case:
    def build_error(problem: str, *segments: str) -> InputError:
        return document.build_error((*key_path, *segments), problem)

    if not isinstance(text, dict):
        raise build_error("a case needs an `id`, and a `prompt` or `messages`")
    values = _wrap_in_list(_select_non_null(text), "tags") | _select_non_null(
        typed, "messages", "tools", "parameters"
    )
    if isinstance(values.get("checks"), dict):
        values["checks"] = _wrap_in_list(values["checks"], "contains") | _select_non_null(
            typed["checks"], "schema"
        )
    case = convert_value(document, key_path, {"system": suite.system, **values}, Case)
    for message, as_text in zip(case.messages, text.get("messages") or (), strict=True):
        if "role" not in message:
            raise build_error("each message needs a `role`", "messages")
        if isinstance(as_text.get("content"), str):
            message["content"] = as_text["content"]
    if not (case.id.strip() and case.id.isprintable() and len(case.id) <= 200):
        raise build_error("an `id` is 1 to 200 characters on one line", "id")
    if bool(case.prompt) == bool(case.messages):
        raise build_error(f"case {case.id!r} needs a `prompt` or `messages`, and not both")
    if not all(
        isinstance(tool.get("function", {}), dict) and get_tool_name(tool) for tool in case.tools
    ):
        raise build_error("each tool needs a `name`", "tools")
    _check_parameters(document, key_path, case.parameters)
    checks = case.checks
    if checks.tool_called and checks.tool_called not in map(get_tool_name, case.tools):
        raise build_error(
            f"the case has no tool named {checks.tool_called!r}", "checks", "tool_called"
        )
    if checks.schema is not None and (schema_error := json_schema.find_schema_error(checks.schema)):
        raise build_error(f"bad `schema`: {schema_error}", "checks", "schema")
    try:
        re.compile(checks.pattern or "")
    except (re.error, OverflowError, RecursionError) as schema_error:
        raise build_error(f"bad `pattern`: {schema_error}", "checks", "pattern") from None
    case = replace(case, parameters=_merge_parameters(suite, case.parameters))
    try:  # round-trip through JSON, as the archive does
        case = msgspec.json.decode(msgspec.json.encode(case), type=Case)
    except TypeError:
        raise build_error("the case contains a value that is not JSON-serializable") from None
    try:
        build_request(suite.api, suite.model, case)
    except ValueError as error:
        raise build_error(f"case {case.id!r}: {error}") from None
    return case


def _check_parameters(document: Document, key_path: KeyPath, parameters: dict[str, Any]) -> None:
    for name, value in parameters.items():
        parameter_path = (*key_path, "parameters", name)
        if name in RESERVED_PARAMETERS:
            raise document.build_error(
                parameter_path, f"`{name}` cannot be set among the parameters"
            )
        is_count = name in (*OUTPUT_LIMITS, "n") and value is not None
        if is_count and not (type(value) is int and value > 0):
            raise document.build_error(parameter_path, f"`{name}` must be a positive integer")


def _merge_parameters(suite: Suite, overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge a case's parameters over the suite's. A null value removes the parameter."""
    overrides_limit = any(name in overrides for name in OUTPUT_LIMITS)
    inherited = {
        k: v for k, v in suite.parameters.items() if not (overrides_limit and k in OUTPUT_LIMITS)
    }
    parameters = _select_non_null(inherited | overrides)
    if not any(name in parameters for name in OUTPUT_LIMITS):
        parameters[get_output_limit_name(suite.endpoint)] = DEFAULT_OUTPUT_LIMIT
    return parameters


def _select_non_null(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    names: Sequence[str] = keys or list(mapping)
    return {name: mapping[name] for name in names if mapping.get(name) is not None}


def _wrap_in_list(mapping: dict[str, Any], name: str) -> dict[str, Any]:
    """Allow a single string in place of a list."""
    return mapping | {name: [mapping[name]]} if isinstance(mapping.get(name), str) else mapping
