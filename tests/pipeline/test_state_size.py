from contextlib import closing
from random import Random

from msgspec import structs

from modeltap.detectors.service import MAX_VALUES
from modeltap.features.setup import TEMPLATE_BITS
from modeltap.features.templates import TEMPLATES
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.store import Store
from modeltap.records import Answer, Call, Prompt, Usage
from tests.support.application import EXTRACTOR, SERVER, count_snapshot_bytes
from tests.support.observations import START

CALL_COUNT = MAX_VALUES - 1  # the service detectors are then at their largest


def generate_large_calls(random):
    noise = "".join(random.choices("abcdefghijklmnopqrstuvwxyz      .,;:!?-()\n", k=3_000_000))
    for index in range(CALL_COUNT):
        question, text = (
            noise[start : start + 3000] for start in random.sample(range(2_997_000), 2)
        )
        usage = Usage(input=1500, output=2000, reasoning=random.randrange(400, 600))
        yield Call(
            server=SERVER,
            time=START + 60 * index,
            trace_id=random.randbytes(16).hex(),
            segment="s" * 64,
            duration=random.uniform(2, 3),
            time_to_first_chunk=random.uniform(0.5, 1),
            prompt=Prompt(model="alias", system=f"Ticket {index}", last_turn=question, turns=1),
            answer=Answer(
                id=str(index), text=text, model="m", fingerprint=random.choice("pq"), usage=usage
            ),
        )


def test_stream_with_every_detector_full_takes_under_2_mb(tmp_path):
    with closing(Store(tmp_path)) as store:
        monitor, random = Monitor(notify=lambda finding: None, store=store), Random(0)
        for observation in EXTRACTOR.extract_observations([*generate_large_calls(random)]):
            fields = {"source": "opentelemetry", "backend": "host=a", "requested_backend": 1 << 60}
            # A long system prompt and a long message that both vary leave nothing to compress.
            setup = random.randbytes(TEMPLATE_BITS // 8)
            fields["request"] = structs.replace(
                observation.request,
                setup=setup + observation.request.setup[len(setup) :],
                templates=random.randbytes(TEMPLATES.itemsize),
            )
            monitor.process_observation(structs.replace(observation, **fields))
        (stream,) = monitor._stream_table.loaded.values()
        assert all((stream.shape.baseline, stream.mixture.tables, stream.input_tokens.reference))
        monitor.write_checkpoint(final=True)
        assert 1_000_000 < count_snapshot_bytes(store) <= 2_000_000
