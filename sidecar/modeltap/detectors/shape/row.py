"""The detector's sampling unit: one conversation, which may be a single call."""

import struct
from collections.abc import Sequence
from typing import Self

from msgspec import Struct, structs

from modeltap.records import Observation, Shape
from modeltap.records.observation import Label

COUNTS = struct.Struct(f"<{len(Shape.__struct_fields__)}f")
# What a turn answers. Turns are compared only with turns of the same role.
FIRST_MESSAGE, USER_MESSAGE, TOOL_RESULT = range(3)
MAX_LATER_TURNS, MAX_ROW_BYTES = 16, 12_000  # beyond either, two turns in three are dropped


class Turn(Struct, frozen=True, array_like=True, gc=False):
    answer: bytes
    counts: bytes  # the fields of its `Shape`, as 32-bit floats
    tools: tuple[str, ...]
    question: bytes
    question_chars: int
    role: int

    @classmethod
    def from_observation(cls, observation: Observation) -> Self:
        request, reply = observation.request, observation.reply
        assert request
        assert reply
        role = USER_MESSAGE if observation.turn_index else FIRST_MESSAGE
        return cls(
            reply.sketch,
            COUNTS.pack(*structs.astuple(reply.shape)),
            reply.tools,
            request.undated_question or request.question,
            request.chars,
            TOOL_RESULT if request.follows_tool else role,
        )

    @property
    def shape(self) -> Shape:
        return Shape(**dict(zip(Shape.__struct_fields__, COUNTS.unpack(self.counts), strict=True)))


class Row(Struct, frozen=True, array_like=True, gc=False):
    """The fields that `Turn` also has are those of the first turn."""

    time: float
    trace_id: str
    answer: bytes
    counts: bytes
    tools: tuple[str, ...]
    question: bytes
    question_chars: int
    setup: bytes
    language: str
    segment: str
    role: int = FIRST_MESSAGE
    inputs: bytes = b""
    labels: tuple[Label, ...] = ()
    conversation: int = 0
    call_count: int = 1
    stride: int = 1  # `later` holds every `stride`th call
    later: tuple[Turn, ...] = ()
    # The setup of the newest later turn that called no tool, or b"" if it equals `setup`.
    final_setup: bytes | None = None
    final_time: float = 0  # of that turn
    templates: bytes = b""

    @classmethod
    def from_observation(cls, observation: Observation) -> Self:
        request, reply = observation.request, observation.reply
        assert request
        assert reply
        turn = Turn.from_observation(observation)
        return cls(
            time=observation.time,
            trace_id=observation.trace_id,
            setup=request.setup,
            language=request.language,
            segment=observation.segment,
            inputs=request.inputs,
            templates=request.templates,
            labels=reply.labels,
            conversation=observation.conversation,
            **structs.asdict(turn),
        )

    @property
    def turns(self) -> tuple[Turn, ...]:
        first = self.answer, self.counts, self.tools, self.question, self.question_chars, self.role
        return Turn(*first), *self.later

    def with_turn(self, observation: Observation) -> Self:
        later, stride = self.later, self.stride
        if self.call_count % stride == 0:
            later = (*later, Turn.from_observation(observation))
        if len(later) > MAX_LATER_TURNS or count_bytes(later) > MAX_ROW_BYTES:
            # An odd stride, or an agent that alternates two kinds of turn would show only one.
            later, stride = later[2::3], 3 * stride
        final_setup, final_time = self.final_setup, self.final_time
        request, reply = observation.request, observation.reply
        if request and reply and not reply.shape.tool_calls:
            final_setup = b"" if request.setup == self.setup else request.setup
            final_time = observation.time
        return structs.replace(
            self,
            later=later,
            stride=stride,
            call_count=self.call_count + 1,
            final_setup=final_setup,
            final_time=final_time,
        )


type Turns = Sequence[Turn | Row]


def count_bytes(turns: Turns) -> int:
    return sum(len(turn.answer) + len(turn.question) + len(turn.counts) for turn in turns)
