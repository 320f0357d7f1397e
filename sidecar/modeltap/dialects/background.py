"""Background calls: a POST queues a job, and the client polls `GET .../ID` for its answer."""

from msgspec import Struct, structs

from modeltap.dialects.codes import Error, Unread
from modeltap.dialects.headers import select_request_headers
from modeltap.dialects.reading import parse_exchange
from modeltap.records import Call, Exchange

MAX_JOBS = 4096
MAX_REQUEST_BYTES = 64 << 20  # of all unanswered jobs
MAX_AGE_SECONDS = 24 * 3600  # OpenAI's longest completion window is 8 hours


class _Job(Struct):
    time: float
    request: Exchange | None  # None once the answer has been read
    size: int


class BackgroundJobs:
    """Joins each job's request with the first poll that has its answer."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, str], _Job] = {}  # by upstream and ID, oldest first
        self._request_bytes = 0

    def resolve_call(self, exchange: Exchange, call: Call) -> Call | None:
        """Return the call to analyse for `exchange`, or None for a poll with no new answer."""
        if call.prompt.background and call.answer.id and _is_pending(call):
            self._add_job(exchange, call.answer.id)
        if not self._jobs:
            return call
        self._evict_jobs(exchange.time)
        if exchange.method != "GET" or exchange.status != 200:
            return call
        job = self._jobs.get((exchange.server.name, exchange.path.rpartition("/")[2]))
        return self._join_poll(job, exchange) if job else call

    def _add_job(self, exchange: Exchange, job_id: str) -> None:
        body = b"".join(exchange.request_body or ())
        request = structs.replace(
            exchange,
            request_headers=select_request_headers(exchange.request_headers),
            request_body=[body],
            response_headers={},
            response_body=(),
            arrivals=(),
            on_span=None,
        )
        job = _Job(exchange.time, request, len(body))
        if self._jobs.setdefault((exchange.server.name, job_id), job) is job:
            self._request_bytes += job.size

    def _evict_jobs(self, now: float) -> None:
        while self._jobs:
            key, oldest = next(iter(self._jobs.items()))
            is_full = len(self._jobs) > MAX_JOBS or self._request_bytes > MAX_REQUEST_BYTES
            if not is_full and now - oldest.time <= MAX_AGE_SECONDS:
                return
            self._request_bytes -= self._jobs.pop(key).size

    def _join_poll(self, job: _Job, poll: Exchange) -> Call | None:
        if not job.request:
            return None
        call = parse_exchange(
            structs.replace(
                job.request,
                time=poll.time,
                status=poll.status,
                failure=poll.failure,
                response_headers=poll.response_headers,
                response_body=poll.response_body,
                on_span=poll.on_span,
            )
        )
        if _is_pending(call):
            return None
        self._request_bytes -= job.size
        job.request, job.size = None, 0
        call.duration = None  # it would measure the client's polling interval
        return call


def _is_pending(call: Call) -> bool:
    """Whether the job has no outcome yet. A job keeps running after its stream breaks."""
    if call.error:
        return call.error not in (Error.RESPONSE_ERROR, Error.STREAM_ERROR)
    return call.unread == Unread.NO_ANSWER
