"""The active pins, updated as the file, the hub's pins and the date change."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modeltap.extensions.pins import file
from modeltap.extensions.pins.file import Pin, get_utc_date
from modeltap.records import Call
from modeltap.records.errors import InputError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class PinRegistry(Collector):
    def __init__(self, path: Path) -> None:
        self.on_update: Callable[[], None] = lambda: None  # runs when `active` has changed
        self._file_lock = asyncio.Lock()
        self.path = path
        self.file_pins: dict[str, Pin] = {}  # by alias, from the last valid file
        self.hub_pins: dict[str, Pin] = {}  # from the last successful fetch of `pins_url`
        self.is_hub_unavailable = False
        self.active: dict[str, Pin] = {}
        self.load_error = ""  # of the latest load, or ""
        self.escaped_count = 0  # calls that matched a pin but were not rewritten
        self._applied_at, self._day = 0.0, date.min
        self._load_file()
        self._update_active()

    @property
    def configured(self) -> dict[str, Pin]:
        """The file's pin of an alias overrides the hub's, until it retires."""
        today = get_utc_date()
        overrides = {a: pin for a, pin in self.file_pins.items() if not pin.has_retired(today)}
        return self.file_pins | self.hub_pins | overrides

    def set_hub_pins(self, pins: dict[str, Pin]) -> None:
        self.hub_pins = pins
        self._update_active()

    def get_snapshot(self, host: str, alias: str) -> str | None:
        pin = self.active.get(alias)
        return pin.snapshot if pin and pin.upstream in {"", host} else None

    def count_escape(self, call: Call) -> None:
        """Count `call` if it matched an active pin but was not rewritten."""
        if self.active and not call.pinned_to and call.time > self._applied_at:
            self.escaped_count += bool(self.get_snapshot(call.server.host, call.prompt.model))

    async def write_pin(self, alias: str, pin: Pin | None) -> None:
        """Set or remove a pin in the file, and apply it at once."""
        async with self._file_lock:
            await asyncio.to_thread(file.write_pin, self.path, alias, pin)
            await asyncio.to_thread(self._load_file)
        self._update_active()

    async def poll_file(self) -> None:
        """Reload the file once two polls see the same signature, to skip partial writes."""
        loaded = previous = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            signature = await asyncio.to_thread(_read_file_signature, self.path)
            if signature == previous != loaded:
                loaded = signature
                async with self._file_lock:
                    await asyncio.to_thread(self._load_file)
            previous = signature
            self._update_active()

    def collect(self) -> Iterator[Metric]:
        labels = ["request_model", "snapshot"]
        active = GaugeMetricFamily("modeltap_pin", "1 if active, 0 if retired", labels=labels)
        retires = GaugeMetricFamily(
            "modeltap_pin_retires_timestamp_seconds", "When the snapshot retires", labels=labels
        )
        for alias, pin in self.configured.items():
            active.add_metric([alias, pin.snapshot], alias in self.active)
            if pin.retires:
                midnight = datetime(*pin.retires.timetuple()[:3], tzinfo=UTC)
                retires.add_metric([alias, pin.snapshot], midnight.timestamp())
        yield from (active, retires)
        yield GaugeMetricFamily(
            "modeltap_pins_file_bad", "1 while the pins file cannot be used", bool(self.load_error)
        )
        yield GaugeMetricFamily(
            "modeltap_pins_url_down", "1 while pins_url cannot be fetched", self.is_hub_unavailable
        )
        yield CounterMetricFamily(
            "modeltap_pin_escaped",
            "Calls for a pinned alias that were not rewritten",
            self.escaped_count,
        )

    def _load_file(self) -> None:
        previous_error, self.load_error = self.load_error, ""
        try:
            self.file_pins = file.read_pins(self.path)
        except InputError as error:
            self.load_error = str(error)
            if self.load_error != previous_error:
                log.error("%s. The pins are unchanged: %d active", error, len(self.active))

    def _update_active(self) -> None:
        """A retired snapshot would fail every call, so its pin expires at 00:00 UTC that day."""
        now = get_utc_date()
        unexpired = {
            alias: pin for alias, pin in self.configured.items() if not pin.has_retired(now)
        }
        if (unexpired, now) == (self.active, self._day):
            return
        for alias in self.active.keys() - unexpired.keys():
            reason = ", as its snapshot has retired" if alias in self.configured else ""
            log.warning("%s is no longer pinned%s", alias, reason)
        for alias, pin in unexpired.items():
            if (soon := pin.is_retiring_soon(now)) or pin != self.active.get(alias):
                log.log(
                    logging.WARNING if soon else logging.INFO, "%s", pin.format_status(alias, now)
                )
        self.active, self._applied_at, self._day = unexpired, time.time(), now
        self.on_update()


def _read_file_signature(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError as error:
        return (error.errno or 0,)
    return stat.st_ino, stat.st_ctime_ns, stat.st_size
