"""Sends a test incident to each destination, bypassing the outbox."""

import asyncio
import time
import uuid
from collections.abc import Iterable

from msgspec import structs

from modeltap.notifiers.base import DeliveryError
from modeltap.notifiers.delivery import attempt_delivery
from modeltap.notifiers.registry import Destination
from modeltap.records import Change, Finding, StreamKey
from modeltap.records.incident_event import IncidentEvent


async def check_destinations(destinations: Iterable[Destination]) -> list[DeliveryError | None]:
    opened = _build_test_event(time.time())
    closed = structs.replace(opened, id=str(uuid.uuid7()), type="closed", outcome="returned")

    async def check_destination(destination: Destination) -> DeliveryError | None:
        error = await attempt_delivery(destination, opened)
        return error or await attempt_delivery(destination, closed)

    return await asyncio.gather(*map(check_destination, destinations))


def _build_test_event(now: float) -> IncidentEvent:
    event_id = uuid.uuid7()
    incident = f"test-{event_id.hex[-12:]}"
    stream = StreamKey(service="example-service", upstream="example", model="example-model")
    summary = "the model that answers went from example-1 to example-2"
    finding = Finding(
        id=incident,
        kind="model_id",
        stream=stream,
        change=Change(cause="provider", began=now, responses=1, what=summary),
        raised=now,
        updated=now,
        incident=incident,
    )
    return IncidentEvent(
        id=str(event_id),
        type="opened",
        time=now,
        incident=incident,
        began=now,
        findings=(finding,),
        streams=(stream,),
        stream_count=1,
        is_test=True,
    )
