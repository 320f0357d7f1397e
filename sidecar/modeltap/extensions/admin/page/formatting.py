"""Text shown on the status page."""

from urllib.parse import urlencode

from modeltap.extensions.admin.page.stream_chart import is_pin_finding
from modeltap.extensions.admin.page.view import PageView
from modeltap.pipeline.monitor.history_archive import compute_stream_id
from modeltap.records import Finding, Kind, StreamKey
from modeltap.records.incident import Action
from modeltap.records.incident_event import IncidentOutcome
from modeltap.reporting.plots.drawing import format_short_duration
from modeltap.util.text import format_count
lazy from modeltap.pipeline.monitor import StreamStatus

KIND_TITLES: dict[Kind, str] = {
    "shape": "The answers have changed",
    "defect": "More answers are corrupted",
    "model_id": "The model ID has changed",
    "tokens": "Token usage has changed",
    "probe": "Fixed prompts are answered differently",
    "fingerprint": "The fingerprints were replaced",
    "service": "Speed or errors have changed",
}
ACTION_LABELS: dict[Action, str] = {
    "opened": "Opened",
    "reopened": "Reopened",
    "closed": "Closed:",
    "mitigated": "All calls now go to",
    "unmitigated": "No longer mitigated by a pin",
    "acknowledged": "Acknowledged",
    "noted": "Note:",
    "pinned": "Pinned to",
    "unpinned": "Removed the pin to",
    "accepted": "Accepted",
    "accept_undone": "Undid the accept of",
}
OUTCOME_LABELS: dict[IncidentOutcome, str] = {
    "returned": "the change was reverted",
    "accepted": "the change was accepted",
    "learned": "the new behaviour became the baseline",
    "superseded": "a later change replaced it",
    "expired": "the stream is no longer watched",
    "reattributed": "the change is no longer attributed to the provider",
}
REASON_LABELS = {
    "error": "failed",
    "conversation": "later turns of a conversation",
    "repeat": "repeats of a request",
    "cached": "answered from a cache",
    "other_key": "sketched with another key",
    "unknown_api": "to an API that modeltap does not read",
    "too_large": "too large to read",
    "undecodable": "in an unknown or corrupt encoding",
    "unknown_content_type": "not JSON",
    "malformed": "malformed",
    "no_answer": "without an answer",
    "no_content": "recorded without content",
    "truncated": "recorded in part",
    "redacted": "recorded with redacted content",
    "unrecognised": "recorded in an unknown structure",
    "clock": "with a time far from the hub's clock",
    "late": "whose spans came too late",
    "queue_full": "dropped because analysis was behind",
    "missing": "that never reached the hub",
    "too_many_streams": "past max_streams",
    "internal_error": "lost to a fault in modeltap (see its log)",
}


def format_verdict(view: PageView) -> tuple[str, str, str]:
    """Return (CSS class, headline, scope). The class is "good" only if a stream is being judged."""
    watching, streams = view.judged_count, len(view.statuses)
    scope = f"Answers are being judged on {watching:,} of {format_count(streams, 'stream')}."
    if view.incidents:
        models = {
            (i.primary_finding.stream.upstream, i.primary_finding.stream.model)
            for i in view.incidents
        }
        subject = f"{len(models):,} models have" if len(models) > 1 else f"{min(models)[1]} has"
        if all(f.pinned_to for i in view.incidents for f in i.findings if f.pages):
            return "unsure", f"{subject} changed, which is mitigated by a pin", scope
        return "bad", f"{subject} changed on the provider’s side", scope
    if view.section_headlines:
        return "unsure", view.section_headlines[0], scope
    if not streams:
        return "unsure", "Nothing is being watched", "No call has been answered and read yet."
    if view.state_counts["stale"] == streams:
        return "unsure", "Nothing is being watched", "Calls have stopped on every stream."
    if any((f.kind, f.change.cause) == ("shape", "unclear") for f in view.other_findings):
        return "unsure", "Answers have changed, and the cause is unclear", scope
    if any(f.change.cause == "unclear" and f.kind != "service" for f in view.other_findings):
        return "unsure", "A few calls were answered by another model ID", scope
    if any(finding.kind == "service" for finding in view.other_findings):
        return "unsure", "Speed or errors have changed", f"No change of model was found. {scope}"
    if count := len(view.streams_without_content):
        return "unsure", f"Only metadata is being judged on {format_count(count, 'stream')}", scope
    if not watching:
        return "unsure", "Too early to tell", "No live stream has enough answers to judge yet."
    return "good", "No change found on the provider’s side", scope


def format_title(finding: Finding) -> str:
    if is_pin_finding(finding):
        return "A pin took effect"
    if any(delta.name == "backend" for delta in finding.change.moved):
        return "The host, tier or region has changed"
    return KIND_TITLES.get(finding.kind, f"A {finding.kind} finding")


def format_stream_link(key: StreamKey, query: dict[str, str] | None = None) -> str:
    return "?" + urlencode({"stream": compute_stream_id(key), **(query or {})}, safe=":")


def format_recent_errors(status: StreamStatus) -> str:
    if not (recent_bins := status.history.get_recent_bins()):
        return ""
    failed, calls = map(
        sum, zip(*(time_bin.get_ratio("error_rate") for time_bin in recent_bins), strict=True)
    )
    window = format_short_duration(recent_bins[-1].last - recent_bins[0].first)
    return f"{failed:,.0f} of {calls:,.0f} in {window}"


def format_age(time: float, now: float) -> str:
    return f"{format_short_duration(now - time)} ago"
