"""A background call is analysed once, with its request, however often it is polled."""

import pytest

from modeltap.dialects import BackgroundJobs, background, parse_exchange
from tests.dialects.bodies import (
    RESPONSES,
    build_event,
    build_exchange,
    build_output_message,
    build_response,
    encode_sse,
)

REQUEST = {"model": "alias", "input": "Q", "background": True}
QUEUED, COMPLETED = build_response(status="queued"), build_response(build_output_message("A"))


@pytest.fixture
def jobs():
    return BackgroundJobs()


def submit_job(jobs, response=QUEUED, **fields):
    exchange = build_exchange(RESPONSES, response, request=REQUEST, **fields)
    return jobs.resolve_call(exchange, parse_exchange(exchange))


def poll_job(jobs, response=COMPLETED, **fields):
    exchange = build_exchange(f"{RESPONSES}/c1", response, method="GET", **fields)
    return jobs.resolve_call(exchange, parse_exchange(exchange))


def test_answer_is_joined_with_its_request_once(jobs):
    headers = {"x-modeltap-route": "faq", "authorization": "SECRET"}
    assert submit_job(jobs, request_headers=headers).unread == "no_answer"
    assert "SECRET" not in repr(vars(jobs))
    assert poll_job(jobs, build_response(status="in_progress")) is None
    assert poll_job(jobs, {}, status=429).error == "429"
    call = poll_job(jobs, time=1060.0)
    assert (call.prompt.model, call.prompt.last_turn, call.route) == ("alias", "Q", "faq")
    assert (call.answer.text, call.unread, call.time, call.duration) == ("A", "", 1060, None)
    assert poll_job(jobs) is None


def test_failed_job_is_one_error(jobs):
    submit_job(jobs)
    assert poll_job(jobs, build_response(status="failed")).error == "response_error"
    assert poll_job(jobs, build_response(status="failed")) is None


def test_resumed_stream_is_read(jobs):
    submit_job(jobs, encode_sse(build_event("created", response=QUEUED)))
    call = poll_job(jobs, encode_sse(build_event("completed", response=COMPLETED)))
    assert (call.answer.text, call.error, call.time_to_first_chunk) == ("A", "", None)


def test_answer_in_the_post_is_not_read_again(jobs):
    assert submit_job(jobs, COMPLETED).answer.text == "A"
    assert poll_job(jobs).unread == "unknown_api"


@pytest.mark.parametrize("limit", ["MAX_JOBS", "MAX_REQUEST_BYTES", "MAX_AGE_SECONDS"])
def test_job_past_a_limit_is_evicted(jobs, monkeypatch, limit):
    monkeypatch.setattr(background, limit, 0)
    submit_job(jobs)
    assert poll_job(jobs, time=1001.0).unread == "unknown_api"
