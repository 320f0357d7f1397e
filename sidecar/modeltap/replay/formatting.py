"""Text shared by the terminal summary and the HTML report."""

from msgspec import structs

from modeltap.pipeline.monitor import StreamStatus
from modeltap.records import StreamKey
from modeltap.replay.result import (
    EXIT_DRIFT,
    EXIT_INCONCLUSIVE,
    LocatedFinding,
    ReplayResult,
    count_answers,
)
from modeltap.reporting import findings
from modeltap.util.text import format_count, format_timestamp


def format_verdict(result: ReplayResult) -> str:
    if result.exit_code == EXIT_DRIFT:
        return (
            f"{format_count(len(result.paged_ids), 'finding')} of a change on the provider's side"
        )
    if result.exit_code == EXIT_INCONCLUSIVE:
        return "Could not tell: no stream has enough answers to judge"
    if not result.judged_streams:
        return "No change of model found in the metadata, and no answer could be judged"
    return "No change found on the provider's side"


def format_scope(result: ReplayResult) -> str:
    calls = sum(source.call_count for source in result.sources)
    skipped = sum(source.bad_row_count for source in result.sources)
    duplicates = sum(source.duplicate_count for source in result.sources)
    formats = sorted({name for source in result.sources for name in source.format_names})
    text = (
        f"Format: {', '.join(formats)}. {format_count(calls, 'call')} "
        f"from {format_time(result.start)} to {format_time(result.end)}. "
        f"{len(result.judged_streams):,} of {format_count(len(result.streams), 'stream')} "
        "could be judged."
    )
    if counts := result.unread_counts:
        reasons = ", ".join(f"{count:,} {code}" for code, count in sorted(counts.items()))
        text += f" Only metadata was judged for {format_count(counts.total(), 'call')} ({reasons})."
    if duplicates:
        text += f" {format_count(duplicates, 'record')} repeated a call."
    if result.unmonitored_calls:
        text += f" {format_count(result.unmonitored_calls, 'call')} belonged to no stream."
    return text + (f" {format_count(skipped, 'bad row')} skipped." if skipped else "")


def format_stream_name(stream: StreamKey) -> str:
    parts = structs.asdict(stream).items()
    details = ", ".join(f"{part} {name}" for part, name in parts if name and part != "model")
    return f"{stream.model} ({details})" if details else stream.model


def format_state(status: StreamStatus) -> str:
    return status.state if count_answers(status) else "metadata only"


def format_exclusions(status: StreamStatus) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(status.left_out.items()))


def format_finding_status(entry: LocatedFinding) -> str:
    finding = entry.finding
    if finding.outcome is None or finding.closed is None:
        return "Still open when the log ends."
    outcome = findings.OUTCOME_DESCRIPTIONS[finding.outcome]
    end = f"The change ended at about {format_time(entry.ended)}. " if entry.ended else ""
    return f"{end}Closed at {format_time(finding.closed)}: the stream {outcome}."


def format_time(time: float) -> str:
    return f"{format_timestamp(time)[:16].replace('T', ' ')} UTC"
