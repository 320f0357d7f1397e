"""The guard's input and result records, which are independent of any dialect."""

from typing import Any, Literal

from msgspec import Struct

from modeltap.records import Answer, ToolCall

type Action = Literal["pass", "flag", "block"]
type CheckName = Literal["schema", "hallucination", "drift", "coherence", "rules", "tool_loop"]


class Turn(Struct, frozen=True, kw_only=True):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class Conversation(Struct, frozen=True, kw_only=True):
    """The context that precedes the answer being judged."""

    system: str = ""
    turns: tuple[Turn, ...] = ()
    documents: tuple[str, ...] = ()  # ground truth, together with the tool results
    schema: dict[str, Any] | None = None  # the output schema in the request
    wants_json: bool = False
    is_partial: bool = False  # previous turns are stored by the provider and unavailable


class Check(Struct, frozen=True, kw_only=True):
    name: CheckName
    # `skipped`: the check does not apply. The other statuses without a score are errors.
    status: Literal["scored", "skipped", "timed_out", "unparsed", "judge_down", "over_budget"]
    score: float | None = None
    reason: str = ""  # may quote the conversation, so it is stored or exported only on opt-in


class Verdict(Struct, frozen=True, kw_only=True):
    confidence: float | None  # None if no check produced a score
    # `unchecked`: no check failed, but none applied, or one that applied produced no score.
    action: Action | Literal["unchecked"]
    checks: tuple[Check, ...]


class Attempt(Struct, frozen=True, kw_only=True):
    layer: Literal[1, 2, 3]
    answer: Answer | None  # None if the model returned no usable answer in time
    verdict: Verdict | None


class Outcome(Struct, frozen=True, kw_only=True):
    """The result of enforcing a policy on an answer."""

    answer: Answer | None  # the answer to deliver; None if blocked. Corrections have no tool calls
    # The verdict on `answer`, or on the original if blocked. Its action is the one taken: `block`
    # only if `answer` is None, and `flag` for a failing answer that is delivered.
    verdict: Verdict
    original: Verdict
    corrected: bool = False
    attempts: tuple[Attempt, ...] = ()
