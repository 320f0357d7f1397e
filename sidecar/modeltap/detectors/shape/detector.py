"""Schedules the shape test, and follows a change from its detection to its end."""

import math

import numpy as np
from msgspec import field, structs

from modeltap.detectors.base import DetectorSpec, Verdicts
from modeltap.detectors.shape.blocks import (
    build_answer_blocks,
    build_request_blocks,
    build_residual_blocks,
    is_multi_turn,
)
from modeltap.detectors.shape.cause import (
    TOOL_RESULTS,
    VOCABULARY,
    attribute_cause,
    compute_unmatched_share,
    measure_tool_result_shift,
)
from modeltap.detectors.shape.edits import (
    SUSPECTED_EDIT_SURPRISAL,
    Edit,
    find_edits,
    find_gradual_edit,
)
from modeltap.detectors.shape.evidence import Evidence, compute_combined_scores, compute_e_process
from modeltap.detectors.shape.explain import explain_change, explain_newest
from modeltap.detectors.shape.history import WINDOW, RowHistory
from modeltap.detectors.shape.independence import Independence
from modeltap.detectors.shape.recovery import MIN_RECOVERED_ROWS, count_recovered_rows
from modeltap.detectors.shape.row import Row
from modeltap.detectors.shape.screening import SCREENING_INTERVAL, Screen
from modeltap.detectors.shape.vectors import Blocks
from modeltap.detectors.sketch_format import get_sketch_format, select_format
from modeltap.features.inputs import get_attachments_hash
from modeltap.records import Change, Observation, Outcome, Request

LEARNING_CALLS, LEARNING_ROWS = 60, 30  # both are needed before the first test
MIN_CHANGED = 8  # rows

# Rows between full tests: with no evidence, and at least so many with weak and with more evidence.
MAX_TEST_INTERVAL, WEAK_TEST_INTERVAL, MIN_TEST_INTERVAL = 240, 96, 6
FILLING_SCALE = 1.6  # divides the first two while a change would soon enter a small baseline
WEAK_EVIDENCE, PROMISING_EVIDENCE = 1.5, 3  # log e-values
# With a full baseline and less than BUSY_GAP_SECONDS between rows, the intervals are multiplied.
BUSY_GAP_SECONDS, MAX_INTERVAL_MULTIPLIER = 2, 4
NOMINAL_THRESHOLD = 10  # tests are timed by it, so that other streams do not affect their timing
RESIDUAL_TEST_EVIDENCE = 5  # the log e-value from which the costly residual test runs
PLAIN_TEST_PENALTY = 2  # on a log e-value that the residual test does not confirm
# Tests overlap, so they amount to one independent test in this many rows of a full window, as
# measured by `benchmarks/false_alarms.py`.
ROWS_PER_INDEPENDENT_TEST = 60
# A baseline of few conversations caps the evidence, so a change missed then is missed for good.
# A new stream's first two independent tests therefore get a lower threshold, within three limits.
STARTUP_ROWS = LEARNING_ROWS + 2 * ROWS_PER_INDEPENDENT_TEST
STARTUP_DISCOUNT, MIN_STARTUP_THRESHOLD, MAX_STARTUP_SECONDS = 3, 7, 7 * 86400

ATTRIBUTION_INTERVAL = 24  # calls, at least, between attempts to blame the provider for a change
RECOVERY_INTERVAL = 64  # rows

# Log e-values against a change having begun at an edit. Between each pair, it is too early to say.
AT_EDIT, BEFORE_EDIT = 4, 10  # how much worse the edit fits than an earlier onset
NONE_SINCE_EDIT, SINCE_EDIT = 2.5, 7  # for a change among the rows that came after it
REQUEST_SHIFT_EVIDENCE = 6  # from which another detector's change may be due to the requests


class ShapeDetector(RowHistory):
    spec = DetectorSpec(
        name="shape",
        kind="shape",
        pinned_calls="separate",
        mitigated_by_pin=True,
        reads_errors=True,
        reads_embeddings=False,
        alarm_share=0.65,
    )

    proven: bool = False  # a canary showed the change, and only a canary can show its end
    independence: Independence = field(default_factory=Independence)
    screen: Screen = field(default_factory=Screen)
    next_test: int = field(default=0, name="next_look")  # this and the next are values of `counted`
    last_explained: int = field(default=0, name="last_moved")
    last_edit: tuple[float, Edit] | None = (
        None  # the time at which rows were last discarded for one
    )
    format: str = ""  # the key and version of the rows
    other_format: int = 0  # by how many calls another format leads

    @property
    def call_count(self) -> int:
        """The calls that the retained rows stand for, up to LEARNING_CALLS."""
        rows = self.recent[:LEARNING_CALLS] + self.baseline[:LEARNING_CALLS]
        calls_per_row = LEARNING_CALLS // LEARNING_ROWS
        return min(sum(row.call_count for row in rows), calls_per_row * len(rows), LEARNING_CALLS)

    @property
    def watching(self) -> bool:
        row_count = len(self.recent) + len(self.baseline)
        return bool(self.sample) or row_count >= LEARNING_CALLS or self.call_count >= LEARNING_CALLS

    def get_exclusion_reason(self, observation: Observation) -> str:
        request, reply = observation.request, observation.reply
        if not (request and reply):
            return "error" if observation.error else observation.unread
        if not self._accept_format(get_sketch_format(observation)):
            return "other_key"
        if observation.turn_index and request.link is None:
            return "conversation"  # an older sidecar does not say what the turn answers
        independence, request_hash = self.independence, _hash_request(request)
        if self.find_open_row(observation) is not None:
            independence.record_call(request_hash, reply)
            return ""
        varied, repetitive = independence.varies, independence.repetitive
        reason = independence.get_exclusion_reason(request_hash, reply, learning=not self.watching)
        if independence.varies and not varied:  # so the repeats that counted were cached
            self.recent = list({row.answer: row for row in self.recent}.values())
        if independence.repetitive != repetitive and not self.watching:
            self.recent = []  # they were selected by another rule
        return reason

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        self.add_call(observation)
        if self.change and self.change.cause == "provider":
            yield from self._test_for_recovery(self.change)
        elif self.watching and (self.counted >= self.next_test or self._is_change_suspected()):
            yield from self._run_full_test(self._compute_threshold(alarm_rate))

    def reset_baseline(self) -> None:
        if self.sample:
            self.baseline = self.sample
        elif self.change:
            self.discard_history(self.change.began)
        self._close_change("accepted")

    def discard_history(self, before: float) -> None:
        self.discard_older_rows(sum(row.time >= before for row in self.rows))

    def attribute_to_provider(self, change: Change) -> None:
        """Apply a canary's proof to an unclear change, even if it has been learned since."""
        rows = self.rows
        self._freeze_baseline(rows, sum(row.time >= change.began for row in rows))
        self.change, self.proven = structs.replace(change, cause="provider", note=""), True

    def attribute_to_traffic(self) -> None:
        if self.change:
            self.change = structs.replace(self.change, cause="traffic", note="")

    def close_proven_change(self) -> Outcome:
        """The proven change is over, so none of its answers may be learned."""
        self.recent = []
        return self._close_change("returned")

    def check_against_requests(self, change: Change, spec: DetectorSpec) -> Change:
        """Return another detector's `change`, with another cause if the requests may explain it."""
        if spec.shares_finding:  # it is a change that this detector may have attributed already
            if self.last_edit and change.began <= self.last_edit[0]:
                return _attribute_to_edit(change, self.last_edit[1])
            if self.change and self.change.note:
                return structs.replace(change, cause=self.change.cause, note=self.change.note)
        rows = self.recent + self.sample + self.baseline
        changed = sum(row.time >= change.began for row in rows)
        edits = find_edits(rows, changed) if len(rows) >= 2 * MIN_CHANGED else []
        if self.last_edit:
            time, edit = self.last_edit
            edits.append(edit._replace(rows=sum(row.time >= time for row in rows)))
            if change.began < time:  # the rows between the two are gone
                changed += (
                    round((time - change.began) / self.estimate_row_gap()) if self.recent else 0
                )
        for edit in edits:
            if 0.7 * changed - spec.onset_error_rows <= edit.rows <= 1.5 * changed + MIN_CHANGED:
                return _attribute_to_edit(change, edit)
        if MIN_CHANGED <= changed <= len(rows) - MIN_CHANGED:
            signals = {delta.name for delta in change.moved}
            follows_tools = signals and signals <= spec.tool_result_signals
            if (
                follows_tools
                and measure_tool_result_shift(rows, changed)[0] > REQUEST_SHIFT_EVIDENCE
            ):
                return structs.replace(change, cause="unclear", note=TOOL_RESULTS.note)
            requests = build_request_blocks(rows)
            evidence = compute_e_process(requests, changed).log_e_values[changed // 2 :].max()
            depends_on_subject = change.moved and all(
                delta.name in spec.subject_limits
                and float(delta.after) <= spec.subject_limits[delta.name]
                for delta in change.moved
            )
            if evidence > REQUEST_SHIFT_EVIDENCE and (
                depends_on_subject or compute_unmatched_share(requests, changed) >= 0.5
            ):
                note = "The requests moved too, which may explain it."
                return structs.replace(change, cause="unclear", note=note)
        return change

    def _accept_format(self, row_format: str) -> bool:
        old_format = self.format
        self.format, self.other_format = select_format(old_format, self.other_format, row_format)
        if self.format != old_format:
            self.recent, self.baseline, self.sample, self.independence = [], [], [], Independence()
        return row_format == self.format

    def _get_interval_multiplier(self) -> int:
        if len(self.baseline) < self.max_baseline:
            return 1
        return min(max(int(BUSY_GAP_SECONDS / self.estimate_row_gap()), 1), MAX_INTERVAL_MULTIPLIER)

    def _compute_threshold(self, alarm_rate: float) -> float:
        seconds_per_test = self.estimate_row_gap() * ROWS_PER_INDEPENDENT_TEST * self.capacity**0.5
        threshold = max(-math.log(alarm_rate * seconds_per_test), 3)
        if not self._has_startup_discount():
            return threshold
        floor = max(MIN_STARTUP_THRESHOLD, -math.log(alarm_rate * MAX_STARTUP_SECONDS))
        return min(max(threshold - STARTUP_DISCOUNT, floor), threshold)

    def _has_startup_discount(self) -> bool:
        return self.counted - self.later_calls <= STARTUP_ROWS and is_multi_turn(self.rows)

    def _schedule_test(self, row_count: float) -> None:
        self.next_test = self.counted + round(row_count * self.calls_per_row)

    def _is_change_suspected(self) -> bool:
        if self.change or self.counted % SCREENING_INTERVAL:
            return False
        tick, offset = divmod(self.counted, SCREENING_INTERVAL * self._get_interval_multiplier())
        return not offset and self.screen.is_change_suspected(self.rows, tick, self.calls_per_row)

    def _run_full_test(self, threshold: float) -> Verdicts:
        rows = self.rows
        answers = build_answer_blocks(rows, VOCABULARY)
        window = min(WINDOW, len(rows) // 2)
        evidence = plain = compute_e_process(answers, window)
        if plain.strength > RESIDUAL_TEST_EVIDENCE - 2 * self._has_startup_discount():
            answers = build_residual_blocks(rows, answers, VOCABULARY)
            evidence = compute_e_process(answers, window)
            if plain.strength - PLAIN_TEST_PENALTY > evidence.strength:
                evidence = Evidence(plain.log_e_values - PLAIN_TEST_PENALTY, plain.leading)
        if self.counted < self.next_test and evidence.strength < PROMISING_EVIDENCE:
            self.screen.record_false_trigger()
        self._schedule_test(self._compute_test_interval(evidence))
        if evidence.strength > threshold and evidence.rows >= MIN_CHANGED:
            yield from self._attribute_change(rows, answers, evidence, threshold)
        elif self.change and self.counted - self.last_explained > self.window * self.calls_per_row:
            yield self._close_change("learned")

    def _compute_test_interval(self, evidence: Evidence) -> float:
        """Return the number of rows until the next full test."""
        scale = math.sqrt(self.calls_per_row)  # a row of many turns holds more evidence
        idle_scale = scale * (FILLING_SCALE if len(self.baseline) < self.max_baseline else 1)
        longest = MAX_TEST_INTERVAL / idle_scale
        if evidence.strength < WEAK_EVIDENCE:
            return longest * self._get_interval_multiplier()
        # The log e-value grows with the square of the number of changed rows.
        threshold = NOMINAL_THRESHOLD - STARTUP_DISCOUNT * self._has_startup_discount()
        growth = math.sqrt((threshold + 1) / (evidence.strength + 1)) - 1
        is_promising = evidence.strength >= PROMISING_EVIDENCE
        shortest = MIN_TEST_INTERVAL / scale if is_promising else WEAK_TEST_INTERVAL / idle_scale
        return min(max(evidence.rows * growth / 2, shortest, evidence.rows / 12), longest)

    def _attribute_change(
        self, rows: list[Row], answers: Blocks, evidence: Evidence, threshold: float
    ) -> Verdicts:
        edits = find_edits(rows, evidence.rows)
        for edit in edits:
            if edit.rows > evidence.rows:
                # The edit's effect may have been too small to show until now. So only a change
                # among the rows since the edit can have another cause.
                later = build_answer_blocks(rows[: edit.rows], VOCABULARY)
                since = compute_e_process(later, min(WINDOW, max(edit.rows - MIN_CHANGED, 0)))
                if since.strength > SINCE_EDIT and since.rows >= MIN_CHANGED:
                    rows, answers, evidence = rows[: edit.rows], later, since
                    break
                fits = since.strength < NONE_SINCE_EDIT
            elif (misfit := evidence.strength - evidence.log_e_values[edit.rows]) < BEFORE_EDIT:
                fits = misfit < AT_EDIT and edit.rows >= MIN_CHANGED // 2
            else:
                continue
            if fits:
                change = explain_newest(rows, answers, edit.rows, edit.cause, evidence.leading)
                self.discard_older_rows(edit.rows)
                self.last_edit = change.began, edit
                yield _attribute_to_edit(change, edit)
                yield self._close_change("learned")
            return
        suspected = [] if edits else find_edits(rows, evidence.rows, SUSPECTED_EDIT_SURPRISAL)
        if any(edit.rows < 2 * evidence.rows for edit in suspected):
            return  # a few more rows will distinguish an edit from a variable
        has_ids = self.independence.has_response_ids
        attribution = attribute_cause(
            rows, answers, evidence.rows, threshold, has_response_ids=has_ids
        )
        if not attribution:
            return
        self.last_explained = self.counted
        self._schedule_test(max(ATTRIBUTION_INTERVAL / self.calls_per_row, evidence.rows // 6))
        if not self.change or attribution.cause == "provider":
            change = explain_newest(
                rows, answers, evidence.rows, attribution.cause, evidence.leading
            )
            self.change = structs.replace(change, note=attribution.note)
            if attribution.cause == "provider":
                self._freeze_baseline(rows, evidence.rows)
            elif not attribution.note and (gradual := find_gradual_edit(self.rows, evidence.rows)):
                self.change = _attribute_to_edit(self.change, gradual)
            yield self.change

    def _freeze_baseline(self, rows: list[Row], changed: int) -> None:
        self.sample, self.recent = rows[:changed][: self.window // 2], []
        self.baseline = rows[changed:][: self.max_baseline]

    def _test_for_recovery(self, change: Change) -> Verdicts:
        if not self.sample:  # the key has changed, so there is nothing to compare with
            yield self._close_change("expired")
            return
        self.change = change = structs.replace(change, responses=change.responses + 1)
        min_rows = min(MIN_RECOVERED_ROWS, self.window // 3)
        if self.counted < self.next_test or len(self.recent) < min_rows:
            return
        interval = RECOVERY_INTERVAL * min(self._get_interval_multiplier(), 2)
        self._schedule_test(interval / math.sqrt(self.calls_per_row))
        if self.proven:  # the requests shifted too, so the old answers are no reference
            yield change
            return
        new = self.recent + self.sample
        age = np.arange(len(new) + len(self.baseline))
        is_old, is_changed = age >= len(new), (age >= len(self.recent)) & (age < len(new))
        answers = build_answer_blocks(new + self.baseline, VOCABULARY)
        scores = compute_combined_scores(answers, is_changed, is_old)
        recent_scores = scores[: len(self.recent)]
        if count := count_recovered_rows(
            recent_scores, scores[is_changed], scores[is_old], min_rows
        ):
            del self.recent[count:]
            yield self._close_change("returned")
            return
        latest = explain_change(new, self.baseline, scores, "provider", "wording")
        if latest.moved:
            self.change = structs.replace(latest, began=change.began, responses=change.responses)
        yield self.change

    def _close_change(self, outcome: Outcome) -> Outcome:
        self.change, self.sample, self.proven = None, [], False
        return outcome


def _hash_request(request: Request) -> int:
    """The same text is another request in another conversation, or with other attachments."""
    return request.whole ^ (request.parent or 0) ^ get_attachments_hash(request.inputs)


def _attribute_to_edit(change: Change, edit: Edit) -> Change:
    note = "modeltap cannot tell whether that change matters." if edit.cause == "unclear" else ""
    what = f"{change.what}, after a change of {edit.part}"
    return structs.replace(change, cause=edit.cause, what=what, note=note)
