"""Pairs the answers of two runs by case and sample."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal
from unicodedata import normalize

from msgspec import Struct, msgpack
from msgspec.structs import replace

from modeltap.config.phrases import Phrases
from modeltap.evals import checks
from modeltap.evals.jsonl import IMPORTED
from modeltap.evals.records import Case, Checks, Result, Run
from modeltap.features.shape import ShapeExtractor
from modeltap.records import Answer, Shape
from modeltap.stats.proportions import PassCount

type Status = Literal[
    "REFUSAL-FLIP", "STRUCTURE-FLIP", "LENGTH-DRIFT", "CHANGED", "IDENTICAL", "NEW", "REMOVED"
]  # in descending order of significance

LENGTH_RATIO, LENGTH_CHARS = 1.5, 40  # LENGTH-DRIFT requires exceeding both
NO_CHECKS = Checks()
ANSWER_CACHE_SIZE = 4096  # history and investigate compare each run several times


class Output(Struct, frozen=True):
    """An answer with features recomputed from its text."""

    result: Result
    answer: Answer
    text: str  # includes the tool calls
    shape: Shape
    failures: list[str]  # one message for each failed check


class Pair(Struct, frozen=True):
    case: Case
    before: Output
    after: Output

    @property
    def has_checks(self) -> bool:
        return self.case.checks != NO_CHECKS

    @property
    def identical(self) -> bool:
        return self.before.text == self.after.text and self.before.shape == self.after.shape

    @property
    def broken(self) -> bool:
        return bool(self.after.failures) and not self.before.failures

    @property
    def status(self) -> Status:
        if self.identical:
            return "IDENTICAL"
        if self.before.shape.refusal != self.after.shape.refusal:
            return "REFUSAL-FLIP"
        if _get_structure(self.before) != _get_structure(self.after):
            return "STRUCTURE-FLIP"
        short, long = sorted((len(self.before.text), len(self.after.text)))
        drifted = long > max(short * LENGTH_RATIO, short + LENGTH_CHARS)
        return "LENGTH-DRIFT" if drifted else "CHANGED"


class OutputReader:
    def __init__(self, phrases: Phrases) -> None:
        self._read = _build_cached_reader(phrases)

    def read_outputs(self, case: Case, results: list[Result]) -> list[Output]:
        return [
            self._read_output(case, result, result.answer) for result in results if result.answer
        ]

    def find_failures(self, run: Run) -> dict[str, Output]:
        """Return one failing output for each case that failed a check."""
        return {
            name: output
            for name, results in group_answered_results(run).items()
            for output in self.read_outputs(run.cases[name], results)
            if output.failures
        }

    def build_pairs(self, before: Run, after: Run) -> dict[str, list[Pair]]:
        """Pair the answers in sample order, for each case that both runs answered."""
        old, new, pairs = group_answered_results(before), group_answered_results(after), {}
        for name, case in after.cases.items():
            if name in old and name in new:
                # Both sides use the same checks, so that editing a check is not a change.
                checked_case = before.cases[name] if after.header.purpose == IMPORTED else case
                zipped = zip(
                    self.read_outputs(checked_case, old[name]),
                    self.read_outputs(checked_case, new[name]),
                    strict=False,
                )
                pairs[name] = [Pair(checked_case, *outputs) for outputs in zipped]
        return pairs

    def _read_output(self, case: Case, result: Result, answer: Answer) -> Output:
        answer, text, shape = self._read(msgpack.encode(answer))  # bytes are a hashable cache key
        failures = checks.run_checks(case, answer, shape) if case.checks != NO_CHECKS else []
        return Output(result, answer, text, shape, failures)


@cache
def _build_cached_reader(phrases: Phrases) -> Callable[[bytes], tuple[Answer, str, Shape]]:
    shape_reader = ShapeExtractor(phrases)

    @lru_cache(ANSWER_CACHE_SIZE)
    def read(packed: bytes) -> tuple[Answer, str, Shape]:
        answer = msgpack.decode(packed, type=Answer)
        # Composed and decomposed accents must compare equal.
        answer = replace(answer, text=normalize("NFC", answer.text))
        calls = [f"{call.name}({call.arguments})" for call in answer.tool_calls]
        text = "\n".join([answer.text, *calls] if answer.text else calls)
        return answer, text, shape_reader.extract_shape(answer, wants_json=False)

    return read


def count_passes(outputs: list[Output]) -> PassCount:
    return PassCount(sum(not output.failures for output in outputs), len(outputs))


def group_answered_results(run: Run) -> dict[str, list[Result]]:
    by_case = defaultdict(list)
    for result in sorted(run.results, key=lambda result: result.sample):
        if result.answer:
            by_case[result.case].append(result)
    return dict(by_case)


def find_edited_fields(name: str, before: Run, after: Run) -> list[str]:
    """Return the request fields of case `name` that differ between the runs."""
    old, new = before.cases[name], after.cases[name]
    if IMPORTED in (before.header.purpose, after.header.purpose):
        same = old.prompt == new.prompt or _normalize_prompt(old.prompt) == _normalize_prompt(
            new.prompt
        )
        return ["prompt"] if old.prompt and new.prompt and not same else []
    fields = "system", "prompt", "messages", "tools", "parameters"
    return [field for field in fields if getattr(old, field) != getattr(new, field)]


def _normalize_prompt(prompt: str) -> list[str]:
    """Ignore the whitespace and Unicode changes that editors and exports introduce."""
    return normalize("NFC", prompt).split()


def _get_structure(output: Output) -> tuple[object, ...]:
    shape = output.shape
    features = shape.json_valid, shape.code_blocks, shape.tables, shape.list_items, shape.headings
    return *map(bool, features), {call.name for call in output.answer.tool_calls}
