import json

from modeltap.extensions.guard import chains
from modeltap.extensions.guard.store import GuardStore


def rewrite_request(response_chains, previous_id, request_input="now"):
    body = response_chains.rewrite_request(
        {}, json.dumps({"previous_response_id": previous_id, "input": request_input}).encode()
    )
    return body and json.loads(body)


def test_rewrite_replays_consecutive_replaced_turns():
    response_chains = chains.ResponseChains()
    response_chains.record_replacement("b", {}, {"previous_response_id": "a", "input": "1"}, "No.")
    response_chains.record_replacement(
        "c", {}, {"previous_response_id": "b", "input": "2"}, "Still no."
    )
    request = rewrite_request(response_chains, "c")
    assert request["previous_response_id"] == "a"
    assert [item["content"] for item in request["input"]] == ["1", "No.", "2", "Still no.", "now"]
    for previous_id, request_input in (["c"], "now"), ("c", 5), (None, "now"):
        assert rewrite_request(response_chains, previous_id, request_input) is None
    assert response_chains.rewrite_request({}, b'{"previous_response_id": "c"') is None


def test_chains_evict_oldest_and_ignore_unstored_responses(monkeypatch):
    monkeypatch.setattr(chains, "MAX_BYTES", 250)
    response_chains = chains.ResponseChains()
    response_chains.record_replacement("a", {}, {"input": "1", "store": False}, "No.")
    assert not response_chains
    for name in "abcd":
        response_chains.record_replacement(name, {}, {"input": "1"}, "No.")
    assert [bool(rewrite_request(response_chains, name)) for name in "abcd"] == [
        False,
        True,
        True,
        True,
    ]


def test_store_retains_latest_reviews(tmp_path):
    store = GuardStore(tmp_path, with_text=True)
    for review in b"1", b"2", b"3":
        store.add_review(review, "", max_count=2)
    assert store.load_reviews() == [(b"3", ""), (b"2", "")]
    store.close()


def test_corrupt_store_is_ignored_and_logged_once(tmp_path, caplog):
    (tmp_path / "guard.db").write_bytes(b"not a database" * 99)
    store = GuardStore(tmp_path, with_text=False)
    store.record_spending(1, 1, 1)
    assert (store.load_spending(), store.load_reviews()) == ((0, 0, 0), [])
    assert caplog.text.count("cannot use") == 1
