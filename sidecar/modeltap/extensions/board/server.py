"""The board's HTTP server. Reads are public, and only a signed report changes state."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import get_args

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest
from yarl import URL

from modeltap.extensions.board import page, report, status, status_builder
from modeltap.extensions.board.database import BoardDatabase
from modeltap.extensions.board.evaluator import EvaluatorConfig, ReportEvaluator
from modeltap.extensions.board.metrics import BoardCollector
from modeltap.extensions.board.report import Reason, Receipt, Refusal, RefusedError
from modeltap.records.errors import InputError
from modeltap.util.addresses import is_loopback
from modeltap.util.listeners import get_listener_url, open_listener, serve_app

log = logging.getLogger(__name__)

MAX_CONCURRENT_REPORTS = 256  # being read or evaluated
MAX_CONCURRENT_REPORTS_PER_KEY = 4  # so that one observer's backlog cannot delay others
IDLE_TIMEOUT_SECONDS = 75  # exceeds a reverse proxy's usual 60 s keep-alive
TRANSFER_TIMEOUT_SECONDS = 20  # to read a request body, or to write a response
EXPIRY_INTERVAL_SECONDS = 60
CACHE_TTL_MULTIPLIER = 10  # TTL = this * build time, so that readers cannot saturate the executor
MAX_INVALIDATED_BUILD_SECONDS = 0.1  # cheaper entries are invalidated by each report
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


class RenderCache[T]:
    """A cache in which each entry's TTL is proportional to its build time."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, ...], tuple[T, float, float]] = {}

    def get_or_build(self, cache_key: tuple[str, ...], build_value: Callable[[], T]) -> T:
        start = time.monotonic()
        self._entries = {
            entry_key: entry for entry_key, entry in self._entries.items() if start < entry[2]
        }
        if cache_key not in self._entries:
            value, build_seconds = build_value(), time.monotonic() - start
            self._entries[cache_key] = (
                value,
                build_seconds,
                start + CACHE_TTL_MULTIPLIER * build_seconds,
            )
        return self._entries[cache_key][0]

    def invalidate_cheap_entries(self) -> None:
        self._entries = {
            cache_key: entry
            for cache_key, entry in self._entries.items()
            if entry[1] > MAX_INVALIDATED_BUILD_SECONDS
        }


class BoardServer:
    def __init__(self, evaluator: ReportEvaluator, clock: Callable[[], float] = time.time) -> None:
        self._evaluator, self._clock = evaluator, clock
        self._executor = ThreadPoolExecutor(1, "board")  # serialises database access
        self._reader_lock = asyncio.Lock()  # a report queues behind at most one reader
        self._status_cache, self._body_cache = (
            RenderCache[status.BoardStatus](),
            RenderCache[bytes](),
        )
        self._active_report_count, self._active_counts_by_key = 0, Counter[str]()
        self._outcomes = dict.fromkeys(["accepted", *get_args(Reason.__value__)], 0)

    def build_application(self) -> web.Application:
        app = web.Application(client_max_size=report.MAX_BYTES + 1, middlewares=[_limit_write_time])
        app.router.add_post(report.PATH, self._handle_report)
        app.router.add_get(status.PATH, self._handle_status)
        app.router.add_get("/metrics", self._handle_metrics)
        app.router.add_get("/healthz", _handle_health)
        app.router.add_get("/", self._handle_page)
        app.cleanup_ctx.append(self._run_expiry_task)
        return app

    async def _handle_report(self, request: web.Request) -> web.Response:
        self._active_report_count += 1
        try:
            if self._active_report_count > MAX_CONCURRENT_REPORTS:
                raise RefusedError("busy", "too many concurrent reports: retry later")
            receipt = await self._submit_report(*report.verify_envelope(await _read_body(request)))
        except RefusedError as error:
            self._outcomes[error.reason] += 1
            body, http_status = (
                Refusal(error.reason, str(error)),
                report.HTTP_STATUSES[error.reason],
            )
            return _build_response(msgspec.json.encode(body), "application/json", http_status)
        finally:
            self._active_report_count -= 1
        self._outcomes["accepted"] += 1
        return _build_response(msgspec.json.encode(receipt), "application/json", 202)

    async def _submit_report(self, key: str, signed_report: report.Report) -> Receipt:
        def evaluate_report() -> Receipt:
            receipt = self._evaluator.submit_report(key, signed_report, self._clock())
            self._status_cache.invalidate_cheap_entries()
            self._body_cache.invalidate_cheap_entries()
            return receipt

        if self._active_counts_by_key[key] >= MAX_CONCURRENT_REPORTS_PER_KEY:
            raise RefusedError("busy", "too many concurrent reports from this key: retry later")
        self._active_counts_by_key[key] += 1
        try:
            return await self._run_in_executor(evaluate_report)
        except InputError as error:
            log.error("%s", error)
            raise RefusedError("busy", "cannot store the report: retry later") from None
        finally:
            self._active_counts_by_key -= Counter([key])

    async def _handle_status(self, _: web.Request) -> web.Response:
        body = await self._render_cached(("status",), msgspec.json.encode)
        return _build_response(
            body, "application/json", headers={"Access-Control-Allow-Origin": "*"}
        )

    async def _handle_metrics(self, _: web.Request) -> web.Response:
        body = await self._render_cached(
            ("metrics",), lambda w: generate_latest(BoardCollector(w, self._outcomes))
        )
        return _build_response(body, "text/plain; version=0.0.4")

    async def _handle_page(self, request: web.Request) -> web.Response:
        requested_model = request.query.get("provider", ""), request.query.get("model", "")

        def render_body(board_status: status.BoardStatus) -> bytes:
            if not any(requested_model):
                return page.render_overview(board_status)
            for model in board_status.models:
                if (model.provider, model.model) == requested_model:
                    return page.render_model_page(board_status, model, self._evaluator)
            raise web.HTTPNotFound(text="No observer reports on that model.", headers=HEADERS)

        return _build_response(
            await self._render_cached(requested_model, render_body),
            "text/html",
            headers=page.HEADERS,
        )

    async def _render_cached(
        self, cache_key: tuple[str, ...], render_body: Callable[[status.BoardStatus], bytes]
    ) -> bytes:
        def build_value() -> bytes:
            board_status = self._status_cache.get_or_build(
                (), lambda: status_builder.build_board_status(self._evaluator, self._clock())
            )
            return self._body_cache.get_or_build(
                (repr(board_status.time), *cache_key), lambda: render_body(board_status)
            )

        async with self._reader_lock:
            return await self._run_in_executor(build_value)

    async def _run_in_executor[T](self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._executor.submit(function))

    async def _run_expiry_task(self, _: web.Application) -> AsyncIterator[None]:
        async def expire_periodically() -> None:
            while True:
                try:
                    await self._run_in_executor(lambda: self._evaluator.expire_state(self._clock()))
                except InputError as error:
                    log.error("%s", error)
                await asyncio.sleep(EXPIRY_INTERVAL_SECONDS)

        task = asyncio.create_task(expire_periodically())
        yield
        task.cancel()
        await asyncio.to_thread(self._executor.shutdown)


@asynccontextmanager
async def run_board(
    directory: Path, host: str, port: int, urls: Sequence[str], *, min_interval: float, grace: float
) -> AsyncIterator[URL]:
    if not (urls or is_loopback(host)):
        raise InputError(f"--host {host} is not loopback: --url is required")
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(open_listener(host, port, "--port"))
        url = get_listener_url(listener)
        board_urls = urls or [str(url), str(url.with_host("localhost"))]
        config = EvaluatorConfig(
            addresses=[*map(report.normalize_address, board_urls)],
            min_interval=min_interval,
            grace=grace,
        )
        evaluator = ReportEvaluator(stack.enter_context(closing(BoardDatabase(directory))), config)
        app = BoardServer(evaluator).build_application()
        await stack.enter_async_context(serve_app(app, listener, idle_seconds=IDLE_TIMEOUT_SECONDS))
        log.info("board listening at %s, with state in %s", config.addresses[0], evaluator.db.path)
        yield url


@web.middleware
async def _limit_write_time(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Abort a slow client's connection, so that its response does not stay in memory."""
    response = await handler(request)
    try:
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            await response.prepare(request)
            await response.write_eof()
    except TimeoutError, ConnectionError:
        if request.transport:
            request.transport.abort()
    return response


async def _read_body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise report.build_oversized_error() from None
    except TimeoutError, ConnectionError:
        raise RefusedError("busy", f"body timed out after {TRANSFER_TIMEOUT_SECONDS} s") from None
    except web.RequestPayloadError, HttpProcessingError:
        raise RefusedError("malformed", "invalid content or transfer encoding") from None


async def _handle_health(_: web.Request) -> web.Response:
    return web.Response(text="ok")


def _build_response(
    body: bytes, content_type: str, http_status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    type_header = {"Content-Type": f"{content_type}; charset=utf-8"}
    return web.Response(
        body=body, status=http_status, headers=HEADERS | type_header | (headers or {})
    )
