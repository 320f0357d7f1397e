"""Sends the reports in the outbox to the board."""

import logging
import time
from collections import Counter
from contextlib import suppress
from typing import Literal

import msgspec

from modeltap.extensions.board import report
from modeltap.extensions.board.client import BoardClient, BoardError
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.extensions.board.report import Name, Receipt, Refusal
from modeltap.util.json_depth import check_json_depth
from modeltap.util.text import escape_unprintable, format_count

log = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 16 << 10
MAX_MESSAGE_CHARS = 300
# The operator may admit the key or upgrade later.
RETRYABLE_REASONS = "busy", "unknown_observer", "too_new"

type DeliveryOutcome = Literal["accepted", "refused", "pending"]


async def deliver_reports(state: ObserverState, client: BoardClient) -> Counter[DeliveryOutcome]:
    """Send the due reports, oldest first, until the first retryable error."""
    if dropped := state.trim_outbox(time.time()):
        log.warning(
            "dropped %s over the outbox's age or size limit", format_count(dropped, "report")
        )
    pending = state.list_pending_reports(client.board)
    outcomes: Counter[DeliveryOutcome] = Counter({"pending": len(pending)})
    for body in (body for due, body in pending if due <= time.time()):
        try:
            outcomes[await _send_report(body, state, client)] += 1
        except BoardError as error:
            pending_count = format_count(outcomes["pending"], "report")
            log.warning("%s will be sent to %s later: %s", pending_count, client.board, error)
            break
        state.remove_report(body)
        outcomes["pending"] -= 1
    return outcomes


async def _send_report(body: bytes, state: ObserverState, client: BoardClient) -> DeliveryOutcome:
    response = _parse_response(*await client.send_request(report.PATH, MAX_RESPONSE_BYTES, body))
    if isinstance(response, Receipt):
        log.info("the board accepted a report")
        if state.add_pseudonym(client.board, response.observer):
            log.info(
                "assigned pseudonym %s: add it to subscribers' board_pseudonyms", response.observer
            )
        return "accepted"
    if response.reason == "replayed":  # the previous attempt's receipt was lost
        return "accepted"
    reason = f"{response.reason}: {escape_unprintable(response.message[:MAX_MESSAGE_CHARS])}"
    if response.reason in RETRYABLE_REASONS:
        raise BoardError(reason)
    log.error("the board refused a report, %s", reason)
    return "refused"


def _parse_response(status: int, content: bytes) -> Receipt | Refusal:
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        check_json_depth(content)
        if status != 202:
            return msgspec.json.decode(content, type=Refusal)
        return Receipt(msgspec.convert(msgspec.json.decode(content, type=Receipt).observer, Name))
    raise BoardError(f"the response is not a receipt or a refusal (HTTP {status})")
