"""Embeddings have identifiers and counts, but no text."""

import pytest
from msgspec import msgpack

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.receivers.hub import validation
from tests.dialects.bodies import build_completion, parse_call
from tests.dialects.samples import build_embedding_responses

PATH = "/v1/embeddings"
LONG = build_embedding_responses([[0.123456789] * 100] * 3)


@pytest.mark.parametrize("path", LONG)
def test_every_provider(path):
    parsed = parse_call(path, LONG[path], request={"model": "embed", "input": "SECRET"})
    assert (parsed.operation, parsed.prompt.model, parsed.error, parsed.unread) == (
        "embeddings",
        "embed",
        "",
        "",
    )
    assert parsed.answer.usage.input == (None if "/model" in path else 3)
    assert "SECRET" not in repr(parsed)


def test_vectors_are_skipped():
    body = b'{"texts":["[%b","]"],"data":[[%b]],"model":"e-1"}' % (b"a" * 999, b"no float " * 99)
    parsed = parse_call(PATH, body)
    assert (parsed.answer.model, parsed.unread) == ("e-1", "")


def test_embeddings_are_monitored_only_for_model_id():
    extractor, findings = FeatureExtractor("key", phrases=Phrases()), []
    monitor, times = Monitor(notify=findings.append), iter(range(1000, 9000, 10))

    def send_calls(count, path, body, **fields):
        for _ in range(count):
            observation = extractor.extract_observation(
                parse_call(path, body, time=float(next(times)), **fields)
            )
            monitor.process_observation(
                validation.decode_observation(msgpack.encode(observation), observation.time)
            )  # as a hub does

    send_calls(40, "/v1/chat/completions", build_completion(), request={"model": "chat"})
    send_calls(100, PATH, LONG[PATH])
    status = next(s for s in monitor.get_stream_statuses(next(times)) if s.stream.model == "alias")
    assert (status.state, status.left_out, status.learned[0], findings) == ("watching", {}, 0, [])
    send_calls(10, PATH, LONG[PATH] | {"model": "e-2"})
    assert [(finding.kind, finding.pages) for finding in findings] == [("model_id", True)]
