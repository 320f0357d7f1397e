"""`defect`: corrupted responses have become more frequent than in the stream's own past.

Each defect has its own sequential test (`stats/rate_increase.py`). A repeated request is not a
trial, and a conversation stops being one for a defect at its first occurrence.
"""

from functools import lru_cache

from msgspec import Struct

from modeltap.detectors.base import (
    MAX_EXAMPLES,
    Detector,
    DetectorSpec,
    Verdicts,
    get_example_trace_ids,
)
from modeltap.features.defects import Defect
from modeltap.features.statistics import format_percent
from modeltap.records import Change, MetricDelta, Observation, Reply
from modeltap.stats.rate_increase import RateIncreaseTest
from modeltap.util.bounded_dict import put_bounded

MAX_TRACKED = 600  # requests, and conversations
# Harder tasks cause more loops and broken JSON, in up to this share of calls.
MAX_SUBJECT_RATE = 0.1
DECODING_DEFECTS = {Defect.FOREIGN_SCRIPT, Defect.TEMPLATE_TOKENS, Defect.REPLACEMENT_CHARACTERS}


class Conversation(Struct, array_like=True, gc=False):
    tool_call_hash: int | None = None  # of the previous response, if it called a tool
    defects: int = 0  # those seen so far


class DefectDetector(Detector):
    spec = DetectorSpec(
        name="defects",
        kind="defect",
        pinned_calls="separate",
        mitigated_by_pin=True,
        reads_embeddings=False,
        checked_against_requests=True,
        tool_result_signals=frozenset({Defect.REPEATED_TOOL_CALLS.signal_name}),
        subject_limits={
            defect.signal_name: MAX_SUBJECT_RATE for defect in set(Defect) - DECODING_DEFECTS
        },
        alarm_share=0.05,
    )

    tests: dict[str, RateIncreaseTest] = {}  # by signal name
    requests: dict[int, None] = {}
    conversations: dict[int, Conversation] = {}
    examples: dict[str, tuple[str, ...]] = {}  # each defect's latest trace IDs
    increased: int = 0  # the defects that the open finding names

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        request, reply = observation.request, observation.reply
        if not (request and reply and reply.checked_defects):
            return
        request_hash = request.whole ^ (request.link or 0)
        if is_new_request := request_hash not in self.requests:
            put_bounded(self.requests, request_hash, None, MAX_TRACKED)
        conversation = self.conversations.pop(observation.conversation, None) or Conversation()
        checked, present = _add_repeated_call(reply, conversation, request.follows_tool)

        increased = self.increased & ~checked
        # The defects that have applied to the stream share the budget.
        test_alarm_rate = alarm_rate / max(len(self.tests), checked.bit_count())
        for name, bit in _list_defects(checked):
            is_flagged = bool(present & bit)
            if not (test := self.tests.get(name)):
                test = self.tests[name] = RateIncreaseTest.create_test(observation.time)
            test.add_call(
                observation.time,
                test_alarm_rate,
                is_flagged=is_flagged,
                is_trial=is_new_request and not conversation.defects & bit,
            )
            if test.onset:
                increased |= bit
            if is_flagged:
                examples = self.examples.get(name, ()) + get_example_trace_ids(observation)
                self.examples[name] = examples[-MAX_EXAMPLES:]

        if present or reply.shape.tool_calls or conversation.defects:
            call_hash = reply.whole if reply.shape.tool_calls else None
            updated = Conversation(call_hash, conversation.defects | present)
            put_bounded(self.conversations, observation.conversation, updated, MAX_TRACKED)

        previous, self.increased = self.increased, increased
        if previous and not increased:
            yield "returned"
        elif increased != previous or increased & present:
            yield self._describe_change(observation.time)

    def reset_baseline(self) -> None:
        self.increased = 0
        for test in self.tests.values():
            test.reset_baseline()

    def _describe_change(self, now: float) -> Change:
        onsets, deltas, clauses = [], [], []
        examples: list[str] = []
        for defect in Defect:
            if (test := self.tests.get(name := defect.signal_name)) and test.onset:
                since = test.get_counts(now) - test.onset
                before, after = (test.onset - test.origin).flagged_rate, since.flagged_rate
                onsets.append((test.onset.seconds, since.calls))
                deltas.append(MetricDelta(name, before, after))
                clauses.append(
                    f"{defect.label} went from {format_percent(before)} to {format_percent(after)}"
                )
                examples += self.examples.get(name, ())
        began, response_count = min(onsets)
        return Change(
            cause="provider",
            began=began,
            responses=response_count,
            what=" and ".join(clauses),
            moved=tuple(deltas),
            examples=tuple(dict.fromkeys(examples))[:MAX_EXAMPLES],
        )


@lru_cache(maxsize=256)
def _list_defects(mask: int) -> list[tuple[str, int]]:
    """Return the signal name and the bit of each defect in `mask`."""
    return [(defect.signal_name, defect.bit) for defect in Defect if mask & defect.bit]


def _add_repeated_call(
    reply: Reply, conversation: Conversation, follows_tool: bool
) -> tuple[int, int]:
    """Return the masks of `reply`, with the one defect that depends on the previous turn."""
    checked, present = reply.checked_defects, reply.defects & reply.checked_defects
    if follows_tool and reply.shape.tool_calls and conversation.tool_call_hash is not None:
        bit = Defect.REPEATED_TOOL_CALLS.bit
        return checked | bit, present | bit * (reply.whole == conversation.tool_call_hash)
    return checked, present
