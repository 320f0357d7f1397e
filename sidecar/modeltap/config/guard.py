"""The guard's settings. Parsing them does not import `modeltap.guard`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
lazy import regex

from modeltap.records.errors import InputError
from modeltap.util import json_schema
lazy from modeltap.config.yaml_file import Document, format_suggestion, to_snake_case

MAX_RULES = 100
MAX_JUDGED_RULES = 20  # they share one call

type Count = Annotated[int, Meta(ge=1)]
type Seconds = Annotated[float, Meta(gt=0, le=3600)]
type Weight = Annotated[float, Meta(ge=0, le=1000)]


class JudgeSettings(Struct, frozen=True, kw_only=True):
    api: Literal["anthropic", "openai"]
    """`anthropic`, or `openai` for any Chat Completions endpoint."""
    model: str
    """The judge."""
    endpoint: str = ""
    """The base URL. By default, the provider's."""
    key_env: str = ""
    """The variable that holds the key. Only the provider's own endpoint has a default."""
    timeout: Seconds = 10
    """Seconds for each call, including time queued."""
    repair_model: str = ""
    """Corrects at layer 1. By default, `model`."""
    answer_model: str = ""
    """Corrects at layers 2 and 3. By default, `model`."""
    parameters: dict[str, Any] = {}
    """Added to every call."""

    def __post_init__(self) -> None:
        if self.api not in ("anthropic", "openai"):
            raise InputError("`api` must be anthropic or openai")
        if not self.model.strip():
            raise InputError("`model` is empty")
        if not re.fullmatch(r"([A-Z_][A-Z0-9_]*|[a-z_]+)?", self.key_env):
            raise InputError("`key_env` must be the name of an environment variable, not a key")
        for name in self.parameters.keys() & {"model", "messages", "system", "tools", "stream"}:
            raise InputError(f"`{name}` is not allowed in `parameters`")


class Budget(Struct, frozen=True, kw_only=True):
    """Limits shared by judge and correction calls. Daily limits reset at midnight UTC."""

    calls_per_day: Count = 10_000
    """Judge and correction calls per UTC day, per process."""
    tokens_per_day: Count = 10_000_000
    """Tokens likewise. A call starts only if its worst case fits."""
    at_once: Annotated[int, Meta(ge=1, le=1000)] = 16
    """Concurrent calls."""


class Rule(Struct, frozen=True, kw_only=True):
    """One constraint on an answer."""

    name: str = ""
    """An optional name."""
    forbid: tuple[str, ...] = ()
    """Whole words or phrases, in any case, forbidden in text and tool arguments."""
    require: tuple[str, ...] = ()
    """Words that must all occur, unless the answer calls a tool."""
    forbid_pattern: str = ""
    """Like `forbid`, for a regular expression."""
    require_pattern: str = ""
    """Like `require`, for a regular expression."""
    max_chars: Count | None = None
    """The maximum length of the text."""
    field: str = ""
    """A dotted path in a JSON answer or tool arguments."""
    number: str = ""
    """A regular expression whose first group must be a number. Commas may group thousands."""
    min: float | None = None
    """The lower bound of `field` or `number`."""
    max: float | None = None
    """The upper bound."""
    judge: str = ""
    """A natural-language rule, which the judge evaluates."""
    block: bool = False
    """A violation gives the verdict `block` instead of `flag`."""

    def __post_init__(self) -> None:
        kinds = "forbid require forbid_pattern require_pattern max_chars field number judge"
        if sum(bool(getattr(self, kind)) for kind in kinds.split()) != 1:
            raise InputError(f"a rule needs exactly one of {', '.join(kinds.split())}")
        for words in self.forbid, self.require:
            if isinstance(words, str) or not all(word.strip() for word in words):
                raise InputError("`forbid` and `require` must be lists of non-empty strings")
        if bool(self.field or self.number) != ((self.min, self.max) != (None, None)):
            raise InputError("`field` or `number` must be set together with `min` or `max`")
        if any(bound is not None and math.isnan(bound) for bound in (self.min, self.max)):
            raise InputError("`min` and `max` must be numbers")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError("`min` must not exceed `max`")
        try:
            pattern = regex.compile(self.forbid_pattern or self.require_pattern or self.number)
        except (regex.error, OverflowError, RecursionError) as cause:
            raise InputError(f"invalid pattern: {cause}") from None
        if self.number and not pattern.groups:
            raise InputError(r"`number` needs a group around the number, as in '\$([\d,.]+)'")


class Weights(Struct, frozen=True, kw_only=True):
    """The weight of each check. A weight of 0 disables it."""

    schema: Weight = 1
    hallucination: Weight = 2
    drift: Weight = 2
    coherence: Weight = 1
    rules: Weight = 1
    tool_loop: Weight = 1


class Policy(Struct, frozen=True, kw_only=True):
    """The guard's settings for one route."""

    mode: Literal["observe", "enforce"] = "observe"
    """`observe` or `enforce`."""
    task: str = ""
    """What the assistant is for. By default, the system prompt."""
    ground_truth: tuple[str, ...] = ()
    """Facts that answers must agree with."""
    schema: dict[str, Any] | None = None
    """A JSON Schema. By default, the request's. No `$ref` is fetched."""
    rules: tuple[Rule, ...] = ()
    """Up to 100 rules, 20 of them with `judge`."""
    weights: Weights = Weights()
    """By check: 2 for `hallucination` and `drift`, otherwise 1. 0 disables a check."""
    max_repeats: Count = 2
    """Allowed repeats of a tool call. Raise it for agents that poll."""
    sample_rate: Annotated[float, Meta(ge=0, le=1)] = 0.1
    """The share of answers judged in `observe` mode."""
    correction_seconds: Seconds = 10
    """The timeout for both correction attempts and their verification."""
    on_failure: Literal["auto", "flag", "block"] = "auto"
    """If correction fails, `block` withholds the answer and `flag` delivers it. `auto` withholds it
    only if it violates a blocking rule."""
    blocked_message: str = "Sorry, I can't give a reliable answer to that."
    """Replaces a withheld answer."""

    def __post_init__(self) -> None:
        if self.mode not in ("observe", "enforce"):
            raise InputError("`mode` must be observe or enforce")
        if self.on_failure not in ("auto", "flag", "block"):
            raise InputError("`on_failure` must be auto, flag or block")
        if isinstance(self.ground_truth, str):
            raise InputError("`ground_truth` must be a list of strings")
        if self.schema is not None and (cause := json_schema.find_schema_error(self.schema)):
            raise InputError(f"invalid `schema`: {cause}")
        if len(self.rules) > MAX_RULES or sum(bool(r.judge) for r in self.rules) > MAX_JUDGED_RULES:
            raise InputError(f"`rules` is limited to {MAX_RULES}, {MAX_JUDGED_RULES} with `judge`")


class GuardSettings(Struct, frozen=True, kw_only=True):
    judge: JudgeSettings
    """The judge model."""
    routes: dict[str, Policy] = {}
    """A policy for each route."""
    budget: Budget = Budget()
    """The spending limits."""
    store_text: bool = False
    """Keep the text of flagged and blocked answers for review."""


def load_guard_settings(path: Path) -> GuardSettings:
    """Load the `guard` section of the settings file at `path`."""
    if not (settings := parse_guard_settings(Document(path))):
        raise InputError(f"{path} has no `guard` section")
    return settings


def parse_guard_settings(document: Document) -> GuardSettings | None:
    if not isinstance(document.value, dict) or document.value.get("guard") is None:
        return None
    return _parse_struct(
        document,
        ("guard",),
        GuardSettings,
        document.value["guard"],
        document.build_typed_value()["guard"],
    )


_NESTED_STRUCTS: dict[str, type[Struct]] = {
    "judge": JudgeSettings,
    "budget": Budget,
    "weights": Weights,
}
_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


def _parse_struct[T: Struct](
    document: Document,
    key_path: tuple[str | int, ...],
    struct_type: type[T],
    raw_node: Any,
    typed_node: Any,
) -> T:
    """Parse the node at `key_path`. Scalars are strings in `raw_node` and typed in `typed_node`."""

    def build_error(problem: object, *keys: str) -> InputError:
        return document.build_error(
            (*key_path, *keys), f"{'.'.join(map(str, key_path))}: {problem}"
        )

    if not isinstance(raw_node, dict | None):
        raise build_error("expected settings, one `name: value` a line")
    fields, values = (
        {field.name: field for field in msgspec.structs.fields(struct_type)},
        dict[str, Any](),
    )
    for (key, value), typed_value in zip(
        (raw_node or {}).items(), (typed_node or {}).values(), strict=True
    ):
        name, child_path = to_snake_case(key), (*key_path, key)
        if name not in fields:
            hint = format_suggestion(name, fields) or f": expected one of {', '.join(fields)}"
            raise build_error(f"unknown name {key!r}{hint}", key)
        if name in values:
            raise build_error(f"{name} is set twice", key)
        if value is None:
            continue
        if fields[name].type is _NESTED_STRUCTS.get(name):
            values[name] = _parse_struct(
                document, child_path, _NESTED_STRUCTS[name], value, typed_value
            )
        elif name == "routes" and isinstance(value, dict):
            values[name] = {
                str(route): _parse_struct(document, (*child_path, route), Policy, *pair)
                for route, *pair in zip(value, value.values(), typed_value.values(), strict=True)
            }
        elif name == "rules" and struct_type is Policy and isinstance(value, list):
            values[name] = tuple(
                _parse_struct(document, (*child_path, index), Rule, *pair)
                for index, pair in enumerate(zip(value, typed_value, strict=True))
            )
        else:
            if fields[name].type == tuple[str, ...] and isinstance(value, str):
                if struct_type is Rule and "," in value:
                    raise build_error(
                        f"`{name}` has a comma: write [a, b], or ['a, b'] for one", key
                    )
                value = [value]  # a scalar is shorthand for a one-item list
            elif fields[name].type is bool:
                value = _BOOLEANS.get(str(value).lower(), value)
            elif name in ("api", "mode", "on_failure"):
                value = str(value).lower()
            elif name in ("schema", "parameters"):
                value = typed_value
            try:
                values[name] = msgspec.convert(value, fields[name].type, strict=False)
            except msgspec.ValidationError as cause:
                choices = getattr(fields[name].type, "__args__", ()) if "enum" in str(cause) else ()
                problem = f"it must be {' or '.join(choices)}" if choices else cause
                raise build_error(f"invalid `{name}`: {problem}", key) from None
    for name in (name for name, field in fields.items() if field.required and name not in values):
        raise build_error(f"`{name}` is missing")
    try:
        return struct_type(**values)
    except InputError as cause:
        raise build_error(cause) from None
