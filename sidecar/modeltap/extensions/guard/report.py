"""The result of one guarded call."""

from typing import Literal

from msgspec import Struct

from modeltap.records.guard import Outcome, Verdict

# What the client received: the provider's answer, a correction or the route's `blocked_message`.
type Delivered = Literal["original", "corrected", "blocked"]


class GuardReport(Struct, kw_only=True):
    time: float
    route: str  # the key in `guard.routes`
    mode: str
    model: str
    response_id: str
    verdict: Verdict  # on the provider's answer
    outcome: Outcome | None = None  # in `enforce` mode only
    seconds: float
    traceparent: str = ""  # of the call's span

    @property
    def delivered(self) -> Delivered:
        if self.outcome and self.outcome.answer is None:
            return "blocked"
        return "corrected" if self.outcome and self.outcome.corrected else "original"

    @property
    def layer(self) -> int | None:
        """The layer that produced the delivered correction."""
        if not (self.outcome and self.outcome.corrected):
            return None
        layers = (a.layer for a in self.outcome.attempts if a.answer == self.outcome.answer)
        return next(layers, None)

    def build_headers(self) -> dict[str, str]:
        """Build the response headers for the delivered answer's verdict. They hold no content."""
        verdict = self.outcome.verdict if self.outcome else self.verdict
        checks = (
            f"{check.name}={check.status if check.score is None else format_score(check.score)}"
            for check in verdict.checks
        )
        values = {
            "": verdict.action,
            "-answer": self.delivered,
            "-confidence": format_score(verdict.confidence),
            "-checks": ", ".join(checks),
        }
        if self.delivered == "corrected":
            values["-layer"] = str(self.layer or "")
            values["-original-confidence"] = format_score(self.verdict.confidence)
        return {f"x-modeltap-guard{name}": value for name, value in values.items() if value}


def format_score(score: float | None) -> str:
    return "" if score is None else f"{score:.2f}"
