"""Drafts a suite's cases from a stratified sample of logged calls."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from modeltap.config.phrases import Phrases
from modeltap.config.yaml_file import MAX_BYTES
from modeltap.evals.records import Case
from modeltap.extensions.canary.starter.logged_cases import UnusableCallError, build_case
from modeltap.features.shape import ShapeExtractor
from modeltap.records import Call
from modeltap.records.errors import InputError

MAX_MODELS = 32  # each has its own sample, so this bounds memory
MAX_TOTAL_CASE_BYTES = MAX_BYTES // 2  # as JSON; YAML's indentation and escapes add to it
SYSTEM_PREFIX_CHARS = 40  # identifies a template, whose later text may vary by call
CASE_FIELD_ORDER = "id", "tags", "system", "prompt", "tools", "parameters", "checks"


@dataclass(frozen=True)
class Draft:
    model: str
    cases: list[Case]
    call_count: int  # of `model`
    skipped: Counter[str]  # call counts by reason

    def format_cases(self, output_limit_name: str) -> str:
        documents = [
            {name: fields[name] for name in CASE_FIELD_ORDER if name in fields}
            for fields in msgspec.json.decode(msgspec.json.encode(self.cases))
        ]
        for parameters in (document.get("parameters", {}) for document in documents):
            if "max_tokens" in parameters:
                parameters[output_limit_name] = parameters.pop("max_tokens")
        return yaml.dump({"cases": documents}, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class StratifiedSample:
    """Retains up to `size` distinct cases, divided as evenly as possible among their strata.

    Within a stratum it keeps the lowest hashes, which is a uniform and repeatable sample.
    """

    def __init__(self, size: int) -> None:
        self._size, self._digests = size, set[str]()
        self._strata = defaultdict[Hashable, list[tuple[str, Case]]](list)

    def add_case(self, case: Case) -> None:
        digest = xxh3_64_hexdigest(msgspec.json.encode([case.system, case.prompt, case.tools]))
        if digest in self._digests:
            return
        self._digests.add(digest)
        insort(self._strata[_get_stratum(case)], (digest, case), key=itemgetter(0))
        if len(self._digests) > self._size:
            key, largest = max(
                self._strata.items(), key=lambda item: (len(item[1]), item[1][-1][0])
            )
            self._digests.remove(largest.pop()[0])
            if not largest:
                del self._strata[key]

    def list_cases(self) -> list[Case]:
        """The ID is the request's hash, so a later draft gives the same request the same ID."""
        cases = [
            replace(case, id=f"log-{digest[4:]}")
            for stratum in self._strata.values()
            for digest, case in stratum
        ]
        return sorted(cases, key=lambda case: (case.tags, case.id))


def build_draft(calls: Iterable[Call], *, model: str, size: int, phrases: Phrases) -> Draft:
    """Sample the calls to `model` or, if it is empty, to the model with the most usable calls."""
    shapes, call_counts = ShapeExtractor(phrases), Counter[str]()
    samples = defaultdict[str, StratifiedSample](lambda: StratifiedSample(size))
    skipped = defaultdict[str, Counter[str]](Counter)
    for call in calls:
        name = call.prompt.model
        if name != model and name not in call_counts and len(call_counts) >= MAX_MODELS:
            continue
        call_counts[name] += 1
        if model and name != model:
            continue
        try:
            is_refusal = shapes.extract_shape(call.answer, wants_json=False).refusal
            case = build_case(call, is_refusal=is_refusal)
            if len(msgspec.json.encode(case)) > MAX_TOTAL_CASE_BYTES // size:
                raise UnusableCallError(f"too large for a suite of {size:,} cases (see --cases)")
            samples[name].add_case(case)
        except UnusableCallError as error:
            skipped[name][str(error)] += 1
    if not call_counts:
        raise InputError("the log contains no model call")
    model = model or max(call_counts, key=lambda name: call_counts[name] - skipped[name].total())
    if model not in call_counts:
        raise InputError(f"the log has no call to {model}, only to {', '.join(call_counts)}")
    if not (cases := samples[model].list_cases()):
        raise InputError(f"no call to {model} can be a case: {format_skipped(skipped[model])}")
    return Draft(model, cases, call_counts[model], skipped[model])


def format_skipped(skipped: Counter[str]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in skipped.most_common())


def _get_stratum(case: Case) -> Hashable:
    tool_names = tuple(tool["name"] for tool in case.tools)
    length_class = len(case.prompt).bit_length() // 2  # a factor of 4
    return case.tags, case.system[:SYSTEM_PREFIX_CHARS], tool_names, length_class


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> Any:
        """Quote what the suite's loader would read as a number or a boolean, such as 1e5."""
        style = "|" if "\n" in text else None
        is_typed = text[:1] in "+-.0123456789" or text.lower() in ("true", "false")
        if not text.replace("\n", "").isprintable() or (is_typed and not style):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
