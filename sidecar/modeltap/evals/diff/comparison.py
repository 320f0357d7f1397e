"""The comparison of two runs: case statuses, the shape table and the verdict."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from modeltap.config.phrases import Phrases
from modeltap.evals.diff.pairs import OutputReader, Pair, Status, find_edited_fields
from modeltap.evals.diff.table import Row, build_table
from modeltap.evals.diff.verdict import EXIT_CODES, Control, Judgement, Verdict, judge_pairs
from modeltap.evals.records import Run
from modeltap.records.errors import InputError

STATUSES: tuple[Status, ...] = get_args(Status.__value__)
NO_PHRASES = Phrases()


@dataclass(frozen=True, slots=True)
class CaseChange:
    id: str
    status: Status
    pair: Pair | None = None  # the highest-ranked pair; None if the case is new or removed
    edits: tuple[str, ...] = ()  # the request fields that differ


@dataclass(frozen=True)
class Comparison:
    before: Run
    after: Run
    cases: list[CaseChange]
    unanswered: list[str]  # cases in both runs that have no answer in at least one
    pairs: list[Pair]  # the input to the table and the verdict
    judgement: Judgement

    @cached_property
    def table(self) -> list[Row]:
        return build_table(self.pairs)

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def counts(self) -> dict[Status, int]:
        counts = Counter(case.status for case in self.cases)
        return {status: counts[status] for status in STATUSES}

    @property
    def ranked_changes(self) -> list[tuple[CaseChange, Pair]]:
        """The cases whose answers differ, the most significant first."""
        changed = [(c, c.pair) for c in self.cases if c.pair and c.status != "IDENTICAL"]
        return sorted(changed, key=lambda item: (bool(item[0].edits), _rank_pair(item[1])))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON summary, which contains no prompt or answer."""
        return {
            "verdict": self.verdict,
            "summary": self.judgement.summary,
            "cases": len({pair.case.id for pair in self.pairs}),
            "counts": self.counts,
            "before": _describe_run(self.before),
            "after": _describe_run(self.after),
            "p_values": {test.name: test.p for test in self.judgement.tests},
            "table": {row.name: {"before": row.before, "after": row.after} for row in self.table},
            "statuses": {case.id: case.status for case in self.cases},
            "broken": [case.id for case in self.cases if case.pair and case.pair.broken],
            "edited": [case.id for case in self.cases if case.edits],
            "unanswered": self.unanswered,
        }


def compare_runs(
    before: Run,
    after: Run,
    control: Run | None = None,
    *,
    phrases: Phrases = NO_PHRASES,
    with_edited: bool = False,
) -> Comparison:
    """Compare two runs. Cases whose requests differ are excluded unless `with_edited` is set."""
    reader = OutputReader(phrases)
    paired = reader.build_pairs(before, after)
    cases, unanswered, pairs = [], [], []
    for name in after.cases:
        if name not in before.cases:
            cases.append(CaseChange(name, "NEW"))
        elif name not in paired:
            unanswered.append(name)
        else:
            top_pair, edited = (
                min(paired[name], key=_rank_pair),
                find_edited_fields(name, before, after),
            )
            cases.append(CaseChange(name, top_pair.status, top_pair, tuple(edited)))
            if with_edited or not edited:
                pairs += paired[name]
    cases += [CaseChange(name, "REMOVED") for name in before.cases if name not in after.cases]
    compared_ids = {pair.case.id for pair in pairs}
    control_pairs = (
        _build_control(reader, before, after, control, compared_ids) if control and pairs else None
    )
    judgement = judge_pairs(
        pairs, control_pairs, excluded_count=len(before.cases) - len(compared_ids)
    )
    return Comparison(before, after, cases, unanswered, pairs, judgement)


def _build_control(
    reader: OutputReader, before: Run, after: Run, control: Run, compared_ids: set[str]
) -> Control:
    noise, against = reader.build_pairs(before, control), reader.build_pairs(control, after)
    shared = [
        name
        for name in noise
        if name in compared_ids and not find_edited_fields(name, before, control)
    ]
    if 2 * len(shared) < len(compared_ids):  # a control with few cases would mask a change
        raise InputError(
            f"the control {control.header.id} answers only {len(shared):,} of the "
            f"{len(compared_ids):,} cases compared, with the same prompts: half are required"
        )
    return Control(*([pair for name in shared for pair in side[name]] for side in (noise, against)))


def _rank_pair(pair: Pair) -> tuple[bool, int, float]:
    short, long = sorted((len(pair.before.text), len(pair.after.text)))
    return not pair.broken, STATUSES.index(pair.status), (short + 100) / (long + 100)


def _describe_run(run: Run) -> dict[str, Any]:
    return {"id": run.header.id, "models": run.header.resolved_models}
