"""The text of an event, which every notifier shares."""

import re
import shlex

from yarl import URL

from modeltap.records import StreamKey
from modeltap.records.incident_event import IncidentEvent
from modeltap.reporting import findings
from modeltap.util.text import escape_unprintable

# With these limits, a message fits Discord's 2,000 characters.
MAX_SUBJECT_CHARS, MAX_SUMMARY_CHARS, MAX_AFFECTED_CHARS = 120, 700, 250
MAX_NAMED_STREAMS = 5
# A name that is inert in a shell and in chat markup, such as "claude-3-5-haiku@20241022".
COMMAND_ARGUMENT = re.compile(r"(?!www\.)(?=.{1,80}\Z)[^\W_]+([_./:-][^\W_]+|@\d+)*", re.ASCII)
# Each service has its own escape syntax, and pagers forward text to chat. So markup characters are
# replaced with their fullwidth forms, which no service interprets.
MARKUP = re.compile(
    r"""[<>&*~`|\[\]\\\#{}]
    | @(?!\d) | (?<!\w)@                # a mention
    | (?<![^\W_])_ | _(?![^\W_])        # emphasis
    | :(?=//) | (?<=www)\.              # an automatic link
    | (?<!\S):(?=\S)                    # an emoji
    """,
    re.IGNORECASE | re.VERBOSE,
)
FULLWIDTH_OFFSET = 0xFEE0
CHANGE_DESCRIPTIONS = {
    "mitigated": "mitigated by a pin",
    "unmitigated": "no longer mitigated by a pin",
    "canary_drift": "a canary confirms the change",
    "canary_stable": "a canary finds no change",
    "board_alert": "other organisations see the change",
}


def build_link(event: IncidentEvent, external_url: URL) -> str:
    page = external_url.with_path(f"{external_url.path.rstrip('/')}/")
    if event.is_test:
        return str(page)
    query = {"incident": event.incident} if event.incident else {"finding": event.lead.id}
    return str(page.with_query(query))


def format_title(event: IncidentEvent) -> str:
    stream = event.lead.stream
    subject = _sanitize_text(f"{stream.model} at {stream.upstream}", MAX_SUBJECT_CHARS)
    if not event.incident:
        title = f"Notice: {subject} may have changed"
    elif event.type == "opened":
        title = f"Incident: {subject} has changed"
    elif event.type == "updated":
        changes = (CHANGE_DESCRIPTIONS.get(name, f"new {name} evidence") for name in event.changes)
        title = f"Update on {subject}: {', '.join(changes)}"
    else:
        title = f"Closed: the incident on {subject}"
    return f"Test. {title}" if event.is_test else title


def format_summary(event: IncidentEvent) -> str:
    subject = findings.format_subject(event.lead)
    if event.outcome == "reattributed":
        text = f"The change on {subject} is no longer attributed to the provider."
    elif event.outcome:
        text = f"The model {subject} {findings.OUTCOME_DESCRIPTIONS[event.outcome]}."
    else:
        others = (f"Also, {finding.change.what}." for finding in event.findings[1:])
        text = " ".join([findings.format_summary(event.lead), *others])
    return _sanitize_text(text, MAX_SUMMARY_CHARS)


def format_next_step(event: IncidentEvent, external_url: URL) -> str:
    """The result contains no untrusted text other than a COMMAND_ARGUMENT."""
    if event.is_test:
        return "None: this is a test of modeltap's notifications."
    if event.type == "closed":
        return "None."
    if not event.incident:
        return "Nothing is urgent. Review the finding, or run a canary to establish the cause."
    # With --url, a command works from any machine, and a hub passes a pin on to its sidecars.
    url_flag = f"--url {shlex.quote(str(external_url))}"
    accept = f"accept it (modeltap accept --incident {event.incident} {url_flag})"
    if event.is_mitigated:
        return f"Evaluate the new model, then remove the pin and {accept}."
    pin_command = _format_pin_command(event, url_flag)
    return f"Pin the previous snapshot{pin_command}, investigate, or {accept}."


def format_paragraphs(event: IncidentEvent, external_url: URL) -> list[str]:
    if event.type == "closed":
        return [format_summary(event)]
    return [
        format_summary(event),
        f"Affects: {_format_affected(event)}",
        f"Next step: {format_next_step(event, external_url)}",
    ]


def _format_affected(event: IncidentEvent) -> str:
    names = [_format_stream(stream) for stream in event.streams[:MAX_NAMED_STREAMS]]
    remainder = event.stream_count - len(names)
    suffix = f" and {remainder:,} more" if remainder else ""
    return _sanitize_text(", ".join(names), MAX_AFFECTED_CHARS) + suffix


def _format_stream(stream: StreamKey) -> str:
    details = ", ".join(
        filter(None, [stream.environment, stream.route and f"route {stream.route}"])
    )
    service = stream.service or "an unnamed service"
    return f"{service} ({details})" if details else service


def _format_pin_command(event: IncidentEvent, url_flag: str) -> str:
    alias = event.lead.stream.model
    for delta in (delta for finding in event.findings for delta in finding.change.moved):
        snapshot = str(delta.before)
        is_inert = all(map(COMMAND_ARGUMENT.fullmatch, [alias, snapshot]))
        if delta.name == "response_model" and snapshot != alias and is_inert:
            return f" (modeltap pin {alias} {snapshot} {url_flag})"
    return ""


def _sanitize_text(text: str, max_chars: int) -> str:
    """Neutralise markup and control characters in `text`, and truncate it."""
    text = MARKUP.sub(lambda match: chr(ord(match[0]) + FULLWIDTH_OFFSET), escape_unprintable(text))
    return text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"
