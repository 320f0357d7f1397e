"""Detection results."""

from typing import Literal

from msgspec import Struct

from modeltap.records.observation import StreamKey

type Kind = Literal["model_id", "fingerprint", "service", "shape", "defect", "tokens", "probe"]
type Cause = Literal["provider", "app", "gateway", "traffic", "unclear"]
# `superseded`: a later change replaced the finding. `expired`: its stream was evicted.
type Outcome = Literal["returned", "accepted", "learned", "superseded", "expired"]


class MetricDelta(Struct, frozen=True):
    """A changed value: a named statistic, a model ID or a set of fingerprints."""

    name: str
    before: float | str
    after: float | str


class Change(Struct, frozen=True, kw_only=True):
    """A change reported by a detector."""

    cause: Cause
    began: float
    responses: int  # sample size, from `began` on
    what: str  # the summary: "length went from 410 characters to 220 characters"
    moved: tuple[MetricDelta, ...] = ()
    examples: tuple[str, ...] = ()  # trace IDs
    affected: tuple[str, ...] = ()  # such as "segment enterprise"; empty if all traffic is
    note: str = ""  # a sentence on the cause, in place of the usual one


class CanaryResult(Struct, frozen=True, kw_only=True):
    """The result of a canary run. It contains no prompt and no response."""

    canary: str
    verdict: Literal["STABLE", "DRIFT", "INCONCLUSIVE"]
    summary: str
    time: float
    run: str = ""  # `run` and `against` are run IDs in the canary's archive
    against: str = ""
    same_suite: bool = False  # both runs used the same suite, so only the model can differ


class BoardCorroboration(Struct, frozen=True, kw_only=True):
    """What a board's organisations report for the same model."""

    model: str  # the board's name for it, as "openai/gpt-4o"
    organisations: int  # that report the change
    watching: int  # that monitor the model
    alert: bool  # the board has raised an alert
    without_us: bool  # the counts exclude this installation's organisation


class Finding(Struct, frozen=True, kw_only=True):
    id: str
    kind: Kind
    stream: StreamKey
    change: Change
    raised: float
    updated: float  # the time of the last response in the sample of `change`
    closed: float | None = None
    outcome: Outcome | None = None
    incident: str = ""  # shared by the findings of one change, if any of them pages
    pinned_to: str = ""  # the snapshot that the stream is pinned to, which mitigates the finding
    of_snapshot: bool = False  # it applies to pinned calls, not to the alias
    proof: CanaryResult | None = None
    elsewhere: BoardCorroboration | None = None
    request_ids: tuple[str, ...] = ()  # the provider's, of affected calls
    stream_calls: int | None = None  # an estimate of all calls from `change.began` to `updated`

    @property
    def pages(self) -> bool:
        return (
            self.kind in {"shape", "model_id", "defect", "tokens", "probe"}
            and self.change.cause == "provider"
        )
