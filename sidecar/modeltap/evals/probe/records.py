"""The stored records of a probe. They contain only built-in prompts and their first tokens."""

from typing import Any, Literal

from msgspec import Struct

from modeltap.evals.records import Cost

type Verdict = Literal[
    "learning",
    "stable",
    "suspected",  # the next round decides
    "changed",
    "inconclusive",  # the first tokens carry no information
    "incomplete",  # too few calls were answered
    "unsupported",  # the model cannot be probed
]
type Signal = Literal["first_token", "logprobs", "input_tokens"]


class Sample(Struct, frozen=True, omit_defaults=True):
    token: str
    input_tokens: int | None = None
    logprobs: dict[str, float] = {}  # of the most probable first tokens


type Samples = dict[str, list[Sample]]  # by prompt


class Assessment(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    summary: str
    signal: Signal | None = None  # the one with the highest `score`
    score: float = 0  # the shift divided by its threshold
    p_value: float = 1  # of a shift that is large and persistent enough to page
    window_size: int = 0  # the number of latest rounds that `score` describes


class Round(Struct, frozen=True, kw_only=True):
    number: int  # from 1, for each endpoint and model
    time: float
    assessment: Assessment
    spent: Cost
    began: float | None = None  # the time of the first changed round, while the change lasts
    changed_answers: int = 0  # since `began`
    request_id: str = ""  # of the last answered call
    samples: Samples = {}


class ProbeState(Struct, frozen=True, kw_only=True):
    """What the next round needs."""

    parameters: dict[str, Any]  # that the endpoint accepted
    prompts: list[str]
    samples_per_prompt: int
    history: tuple[int, ...] = ()  # the numbers of the rounds to compare, oldest first
    changed_count: int = 0  # how many of the last rounds of `history` follow an open change
    began: float | None = None
    changed_answers: int = 0
