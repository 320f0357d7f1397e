"""Excludes retries and cached answers, which are not independent samples."""

from msgspec import Struct

from modeltap.records import Reply
from modeltap.util.bounded_dict import put_bounded

MAX_TRACKED = 600  # requests
BURST_GAP = 300  # a request that recurs within this many calls is a repeat...
# ...unless the stream mostly sends repeats. That holds once they lead by the threshold, with a new
# request weighing NOVELTY_WEIGHT repeats, and until the lead is gone.
REPETITIVE_LEAD, REPETITIVE_LEAD_WHILE_LEARNING, NOVELTY_WEIGHT = 300, 40, 4


class PreviousCall(Struct, array_like=True, gc=False):
    call: int  # its index
    answer: int
    answer_id: int | None


class Independence(Struct):
    calls: int = 0
    last_counted: int = 0
    asked: dict[int, PreviousCall] = {}  # by the request's hash
    answers: dict[int, int] = {}  # by response ID; 0 for an ID that has had several answers
    varies: bool = False  # while learning, one request got two different answers
    repeats_lead: int = 0
    repetitive: bool = False

    @property
    def has_response_ids(self) -> bool:
        return len(self.answers) > 1  # some servers have a single ID

    def get_exclusion_reason(self, request_hash: int, reply: Reply, *, learning: bool) -> str:
        previous = self.record_call(request_hash, reply)
        is_repeat = previous is not None and self.calls - previous.call < BURST_GAP
        is_same_answer = previous is not None and previous.answer == reply.whole
        self.varies |= learning and previous is not None and not is_same_answer

        lead = self.repeats_lead + (1 if is_repeat else -NOVELTY_WEIGHT)
        self.repeats_lead = min(max(lead, 0), REPETITIVE_LEAD)
        threshold = REPETITIVE_LEAD_WHILE_LEARNING if learning else REPETITIVE_LEAD
        self.repetitive = self.repeats_lead >= (1 if self.repetitive else threshold)
        # If every request has only ever had one answer, a repeated answer is a valid sample.
        is_same_id = previous is not None and bool(reply.id) and reply.id == previous.answer_id
        if self._record_answer(reply) or (is_same_answer and (self.varies or is_same_id)):
            return "cached"
        if is_repeat and not self.repetitive:
            return "repeat"
        self.last_counted = self.calls
        return ""

    def record_call(self, request_hash: int, reply: Reply) -> PreviousCall | None:
        """Return the previous call with the same request, if it is still tracked."""
        self.calls += 1
        previous = self.asked.get(request_hash)
        current = PreviousCall(self.calls, reply.whole, reply.id)
        put_bounded(self.asked, request_hash, current, MAX_TRACKED)
        return previous

    def _record_answer(self, reply: Reply) -> bool:
        """Return whether its ID and text recur, as from a semantic cache."""
        if not reply.id:
            return False
        previous = self.answers.get(reply.id)
        answer = reply.whole if previous in (None, reply.whole) else 0
        put_bounded(self.answers, reply.id, answer, MAX_TRACKED)
        return previous == reply.whole and self.has_response_ids
