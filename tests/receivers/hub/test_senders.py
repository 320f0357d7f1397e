from random import Random

import pytest

from modeltap.pipeline import senders
from modeltap.pipeline.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    yield store
    store.close()


def save(store, known):
    with store.transaction():
        known.write()
    known.mark_written()


@pytest.mark.parametrize("seed", range(10))
def test_any_order_with_restarts(store, seed):
    random, missing, observation = Random(seed), [], set()
    known = senders.SenderTable(store, missing.append)
    for sequence in [0, *random.choices(range(300), k=400)]:
        assert known.is_new("pod", sequence, 0) == (sequence not in observation)
        observation.add(sequence)
        if random.random() < 0.05:
            save(store, known)
            known = senders.SenderTable(store, missing.append)
    known.count_losses(senders.LATE_SECONDS - 1)
    assert not missing
    for _ in range(2):
        known.count_losses(senders.LATE_SECONDS)
    assert sum(missing) == max(observation) + 1 - len(observation)


def test_what_precedes_a_senders_first_is_no_loss_and_may_still_come(store):
    known = senders.SenderTable(store, pytest.fail)
    assert known.is_new("pod", 50, 0)
    known.count_losses(1e9)
    assert known.is_new("pod", 49, 1e9)


def test_senders_and_gaps_are_bounded(store, monkeypatch):
    monkeypatch.setattr(senders, "MAX_SENDERS", 2)
    monkeypatch.setattr(senders, "MAX_GAPS", 3)
    known = senders.SenderTable(store, (missing := []).append)
    for sequence in range(0, 12, 2):
        known.is_new("a", sequence, 0)
    assert sum(missing) == 2
    for name in "bcd":
        save(store, known)
        known.is_new(name, 0, 0)
    save(store, known)
    assert [name for name, _ in store.load_senders()] == ["c", "d"]
    assert sum(missing) == 5
