"""Cases and runs. Only text is stored; statistics are recomputed on read."""

from typing import Any, Literal

from msgspec import Struct, field

from modeltap.records import Answer

type Api = Literal["anthropic", "bedrock", "gemini", "openai", "responses"]


class Checks(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Assertions on an answer."""

    schema: dict[str, Any] | None = None
    contains: tuple[str, ...] = ()
    pattern: str | None = None
    refusal: bool | None = None
    tool_called: str | None = None


class Case(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A test case. In a run, the suite's defaults are already applied."""

    id: str
    system: str = ""
    prompt: str = ""  # mutually exclusive with `messages`
    messages: tuple[dict[str, Any], ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    parameters: dict[str, Any] = {}
    tags: tuple[str, ...] = ()  # failure modes, for grouping
    checks: Checks = Checks()


class Failure(Struct, frozen=True, kw_only=True):
    cause: str  # a short code, such as "rate_limited", "timeout" or "spending_cap"
    status: int = 0
    message: str = ""


class Cost(Struct, frozen=True):
    calls: int = 0  # retries included
    tokens: int = 0  # the upper bound, if a call may have been billed but reported no usage
    money: float = 0  # 0 unless the suite has prices

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.calls + other.calls, self.tokens + other.tokens, self.money + other.money)

    def __sub__(self, other: Cost) -> Cost:
        return self + other * -1

    def __mul__(self, factor: int) -> Cost:
        return Cost(self.calls * factor, self.tokens * factor, self.money * factor)


class Result(Struct, frozen=True, kw_only=True):
    """One sample of one case. Exactly one of `answer` and `failure` is set."""

    case: str
    sample: int = 0  # the sample index within the case
    time: float = 0
    answer: Answer | None = None
    failure: Failure | None = None
    retries: int = 0
    spent: Cost = Cost()  # 0 calls if the run stopped before this sample
    request_id: str = ""
    duration: float | None = None
    raw: str = ""  # the response body, verbatim


class Header(Struct, frozen=True, kw_only=True):
    """The run metadata that could explain a difference between two runs."""

    id: str
    started: float = 0
    purpose: str = "manual"  # or "schedule", "finding", "investigation", "comparison"
    suite: str = ""  # the suite name
    model: str = ""  # as requested
    api: Api = "openai"
    endpoint: str = ""
    region: str = ""
    samples: int = 1  # calls planned for each case
    suite_hash: str = ""
    prompt_hashes: dict[str, str] = {}  # by case
    parameters: dict[str, Any] = {}  # the suite defaults, which a case may override
    tool_hashes: dict[str, str] = {}  # of each tool's schema, by name
    sdk_versions: dict[str, str] = {}
    fixtures: dict[str, str] = {}  # hash by fixture name
    resolved_models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    finished: float | None = None  # None if the run was interrupted


class Run(Struct, kw_only=True):
    header: Header
    cases: dict[str, Case] = field(default_factory=dict)  # by ID, in the suite's order
    results: list[Result] = field(default_factory=list)
