"""Annotates local findings with what other organisations report to a board.

The full status document is fetched at a fixed interval, so the board learns nothing about local
findings. Its data only annotates a finding: it never opens, closes or pages one.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from modeltap.config.settings import Settings
from modeltap.extensions.board import status
from modeltap.extensions.board.client import BoardClient, BoardError
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.extensions.board.report import DAY, HOUR, Name, Versioned, normalize_address
from modeltap.extensions.board.status import BoardStatus, Model
from modeltap.pipeline.monitor import Monitor
from modeltap.records import BoardCorroboration, Finding
from modeltap.records.errors import InputError
from modeltap.util.addresses import PROVIDERS, parse_base_url
from modeltap.util.error_reporter import format_error_location
from modeltap.util.json_depth import check_json_depth

log = logging.getLogger(__name__)

MAX_BYTES = 8 << 20  # some thousands of feeds
MAX_MODELS = 10_000
MAX_STATUS_AGE_SECONDS = HOUR  # an older document is not used
SAME_CHANGE_SECONDS = 7 * DAY  # maximum onset difference between matching changes
MATCH_INTERVAL_SECONDS = 5  # maximum delay before a new finding is matched
PROVIDERS_BY_HOST = {url.host: provider for provider, url in PROVIDERS.items()}


class BoardSnapshot:
    """An indexed board status. `local_pseudonyms` identify this organisation, if known."""

    def __init__(self, content: bytes, local_pseudonyms: Collection[str]) -> None:
        try:
            if (
                msgspec.json.decode(check_json_depth(content), type=Versioned).version
                > status.VERSION
            ):
                raise BoardError("the status document is from a newer modeltap: upgrade")
            document = msgspec.json.decode(content, type=BoardStatus)
            # Validate the only strings from the board that appear in findings.
            msgspec.convert(
                [(m.provider, m.model) for m in document.models], list[tuple[Name, Name]]
            )
        except msgspec.DecodeError, RecursionError, UnicodeError:
            raise BoardError("the response is not a valid status document") from None
        if len(document.models) > MAX_MODELS:
            raise BoardError(f"the status document has more than {MAX_MODELS:,} models")
        self._time, self._local_pseudonyms = document.time, set(local_pseudonyms)
        self._models: dict[str, dict[str, Model]] = {}
        for model in document.models:
            # The second is the gateway form.
            for name in model.model, f"{model.provider}/{model.model}":
                self._models.setdefault(name, {})[model.provider] = model

    def is_fresh(self, now: float) -> bool:
        return abs(now - self._time) <= MAX_STATUS_AGE_SECONDS

    def get_corroboration(self, finding: Finding) -> BoardCorroboration | None:
        if finding.of_snapshot or finding.change.cause not in {"provider", "unclear"}:
            return None
        # Behind a gateway the provider is unknown, so match any and name it in the result.
        provider = PROVIDERS_BY_HOST.get(finding.stream.upstream.partition("/")[0])
        models = self._models.get(finding.stream.model, {}).values()
        matches = (self._match_model(finding, m) for m in models if provider in (None, m.provider))
        return max(filter(None, matches), key=lambda match: match.organisations, default=None)

    def _match_model(self, finding: Finding, model: Model) -> BoardCorroboration | None:
        feeds = [feed for feed in model.feeds if feed.state != "STALE"]
        if finding.kind != "service":
            kind, began = "change", finding.change.began
            agreeing = set(model.changed) & {
                feed.observer
                for feed in feeds
                if feed.changed_since and abs(feed.changed_since - began) <= SAME_CHANGE_SECONDS
            }
        elif _has_error_rate_increase(finding):
            kind, agreeing = "failures", set(model.failing)
        else:
            return None
        watching = {feed.observer for feed in feeds if feed.state in {"STEADY", "CHANGED"}}
        if not (others := (watching | agreeing) - self._local_pseudonyms):
            return None
        return BoardCorroboration(
            model=f"{model.provider}/{model.model}",
            organisations=len(agreeing - self._local_pseudonyms),
            watching=len(others),
            alert=bool(agreeing) and any(alert.kind == kind for alert in model.alerts),
            without_us=bool(self._local_pseudonyms),
        )


def _has_error_rate_increase(finding: Finding) -> bool:
    deltas = finding.change.moved
    return any(m.name == "error_rate" and float(m.after) > float(m.before) for m in deltas)


class Subscription:
    def __init__(self, settings: Settings, monitor: Monitor, registry: CollectorRegistry) -> None:
        self._settings, self._monitor = settings, monitor
        board = normalize_address(str(parse_base_url(settings.board or "", "board")))
        self._client = BoardClient(board, settings.ca_file)
        self._snapshot: BoardSnapshot | None = None
        self._last_error = ""
        self._up = Gauge(
            "modeltap_subscription_up",
            "1 if the last poll of the board returned a fresh status document",
            registry=registry,
        )

    @asynccontextmanager
    async def run_polling(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._poll_board())
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def fetch_status(self) -> None:
        try:
            http_status, content = await self._client.send_request(status.PATH, MAX_BYTES)
            if http_status != 200:
                raise BoardError(f"unexpected HTTP status {http_status}")
            snapshot = await asyncio.to_thread(
                lambda: BoardSnapshot(content, self._load_local_pseudonyms())
            )
            if not snapshot.is_fresh(time.time()):
                raise BoardError("the status document's time is over an hour from the local clock")
            self._snapshot, error_message = snapshot, ""
        except Exception as error:
            error_message = (
                str(error)
                if isinstance(error, BoardError | InputError)
                else format_error_location(error)
            )
        if error_message and not self._last_error:
            log.warning("board poll failed, monitoring continues: %s", error_message)
        elif self._last_error and not error_message:
            log.info("board polling recovered")
        self._last_error = error_message
        self._up.set(not error_message)

    def corroborate_findings(self, now: float) -> None:
        snapshot = self._snapshot if self._snapshot and self._snapshot.is_fresh(now) else None
        self._monitor.update_corroborations(
            lambda finding: snapshot.get_corroboration(finding) if snapshot else None
        )

    async def _poll_board(self) -> None:
        interval_seconds = self._settings.board_every_seconds
        while True:
            next_fetch_time = time.monotonic() + interval_seconds
            await self.fetch_status()
            while True:
                await asyncio.to_thread(self.corroborate_findings, time.time())
                await asyncio.sleep(min(interval_seconds, MATCH_INTERVAL_SECONDS))
                if time.monotonic() >= next_fetch_time:
                    break

    def _load_local_pseudonyms(self) -> list[str]:
        observer = ObserverState(self._settings.state_dir)
        return [*self._settings.board_pseudonyms, *observer.list_pseudonyms(self._client.board)]
