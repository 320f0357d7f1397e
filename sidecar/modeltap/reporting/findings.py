"""Formats findings as text, and as the JSON of the admin API and `replay`."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from modeltap.records import BoardCorroboration, CanaryResult, Cause, Finding, Kind, Outcome
from modeltap.util.text import escape_unprintable, format_timestamp

CAUSE_EXPLANATIONS: dict[Cause, str] = {
    "provider": "Nothing on our side explains it.",
    "app": "The application changed what it sends.",
    "gateway": "Our own gateway rerouted the calls.",
    "traffic": "Users are asking different things.",
    "unclear": "The requests moved too, and the past holds none like them.",
}
KIND_EXPLANATIONS: dict[Kind, str] = {
    "fingerprint": "By itself this is no sign of another model.",
    "service": "By itself this is no sign of another model.",
}
STRAY_ID_EXPLANATION = "So few calls may be a router's usual share. It pages if they grow."
OUTCOME_DESCRIPTIONS: dict[Outcome, str] = {
    "returned": "is back as it was",
    "accepted": "now has the new behaviour as its baseline, which was accepted",
    "learned": "now has the new behaviour as its baseline",
    "superseded": "has changed again",
    "expired": "is no longer watched",
}
NUMBER_WORDS = "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine"


def format_summary(finding: Finding) -> str:
    change = finding.change
    span = _format_duration(finding.updated - change.began)
    answers = f"{change.responses:,} answers in {span}" if change.responses > 1 else "1 answer"
    affected = f", mostly for {' and '.join(change.affected)}" if change.affected else ""
    pin = f" This is mitigated by a pin to {finding.pinned_to}." if finding.pinned_to else ""
    explanation = CAUSE_EXPLANATIONS[change.cause]
    if change.cause != "app":
        explanation = KIND_EXPLANATIONS.get(finding.kind, explanation)
    if (finding.kind, change.cause) == ("model_id", "unclear"):
        explanation = STRAY_ID_EXPLANATION
    canary_result = f" {_format_canary_result(finding.proof)}" if finding.proof else ""
    corroboration = f" {_format_corroboration(finding.elsewhere)}" if finding.elsewhere else ""
    return (
        f"Since {datetime.fromtimestamp(change.began, UTC):%Y-%m-%d %H:%M} UTC ({answers}) "
        f"on {format_subject(finding)}, {change.what}{affected}. "
        f"{change.note or explanation}{canary_result}{corroboration}{pin}"
    )


def format_subject(finding: Finding) -> str:
    route = finding.stream.route
    return f"{finding.stream.model} (route {route})" if route else finding.stream.model


def format_log_line(finding: Finding) -> str:
    title = f"{finding.kind} finding {finding.id}"
    if finding.outcome:
        return escape_unprintable(
            f"{title} closed: {format_subject(finding)} {OUTCOME_DESCRIPTIONS[finding.outcome]}"
        )
    return escape_unprintable(f"{title} ({finding.change.cause}): {format_summary(finding)}")


def build_document(finding: Finding) -> dict[str, Any]:
    change, canary_result = finding.change, finding.proof
    return {
        "id": finding.id,
        "kind": finding.kind,
        "cause": change.cause,
        "status": finding.outcome or "open",
        "pages": finding.pages,
        "incident": finding.incident,
        "pinned_to": finding.pinned_to or None,
        "proof": canary_result
        and msgspec.structs.asdict(canary_result) | {"time": format_timestamp(canary_result.time)},
        "elsewhere": msgspec.to_builtins(finding.elsewhere),
        **msgspec.structs.asdict(finding.stream),
        "summary": format_summary(finding),
        "what": change.what,
        "began": format_timestamp(change.began),
        "raised": format_timestamp(finding.raised),
        "updated": format_timestamp(finding.updated),
        "closed": None if finding.closed is None else format_timestamp(finding.closed),
        "responses": change.responses,
        "stream_calls": finding.stream_calls,
        "moved": msgspec.to_builtins(change.moved),
        "affected": change.affected,
        "trace_ids": change.examples,
        "request_ids": finding.request_ids,
    }


def _format_canary_result(canary_result: CanaryResult) -> str:
    edited = (
        ""
        if canary_result.same_suite or not canary_result.against
        else ", though its suite has changed"
    )
    verdict = f"{canary_result.verdict}{edited}"
    return f"The canary {canary_result.canary} says {verdict}. {canary_result.summary}"


def _format_corroboration(corroboration: BoardCorroboration) -> str:
    count, other = corroboration.organisations, "other " * corroboration.without_us
    location = f"of {corroboration.watching:,} on the board's {corroboration.model}"
    if not count:
        return f"So far no {other}organisation sees this, {location}."
    number = NUMBER_WORDS[count - 1] if count <= len(NUMBER_WORDS) else f"{count:,}"
    verb = "organisation sees" if count == 1 else "organisations see"
    alert = "which has an alert" if corroboration.alert else "which has no alert"
    caveat = "" if corroboration.without_us else " That may include us."
    return f"{number} {other}{verb} this too, {location}, {alert}.{caveat}"


def _format_duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 2 else "a moment"
