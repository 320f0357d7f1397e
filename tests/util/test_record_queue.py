import random

import pytest

from modeltap.util.otlp.record_queue import RecordQueue


@pytest.mark.parametrize(("max_count", "max_bytes"), [(6, 1 << 20), (1000, 5000)])
def test_the_oldest_batches_are_dropped_beyond_a_limit(max_count, max_bytes):
    rng, queue = random.Random(0), RecordQueue(2, max_count, max_bytes)
    records = [rng.randbytes(1000) for _ in range(9)]
    assert (sum(map(queue.add_record, records)), len(queue)) == (4, 5)
    assert [queue.pop_batch() for _ in range(4)] == [records[4:6], records[6:8], records[8:], []]


def test_the_byte_limit_applies_after_compression():
    queue = RecordQueue(2, 1000, 5000)
    assert not any(queue.add_record(bytes(1000)) for _ in range(20))


def test_a_queue_of_one_batch_keeps_it_when_the_next_record_arrives():
    queue = RecordQueue(2, 2, 5000)
    assert not any(map(queue.add_record, [b"a", b"b", b"c"]))
    assert [queue.pop_batch(), queue.pop_batch()] == [[b"a", b"b"], [b"c"]]
