"""The synthetic traffic in samples/state-1-full.db.gz. Its distribution must not change."""

from random import Random

START_TIME = 1_750_000_000.0
CALL_INTERVAL_SECONDS = 60
SAMPLE_END_TIME = START_TIME + 1200 * CALL_INTERVAL_SECONDS
NOUNS = "invoice", "refund", "card", "receipt", "voucher", "order", "parcel", "ticket"
VERBS = "check", "renew", "replace", "cancel"


def generate_calls(route, call_count, *, start_time, swapped=False, changed_metadata=False):
    """Yield the fields of each call. The route "router" mixes two model IDs.

    `swapped` changes the text alone. `changed_metadata` changes model ID, fingerprint and latency.
    """
    random = Random(f"{route} {start_time}")
    for index in range(call_count):
        noun, verb = random.choice(NOUNS), random.choice(VERBS)
        text = f"{random.choice(['Please', 'Just', 'You can'])} {verb} the {noun}."
        model_ids = ["m-1", "n-1"] if route == "router" else ["m-2" if changed_metadata else "m-1"]
        yield {
            "route": route,
            "time": start_time + index * CALL_INTERVAL_SECONDS,
            "question": f"{verb} {noun} {random.randrange(10**6)}?",
            "text": f"Certainly! Here is how:\n\n- **{text}**" if swapped else text,
            "model_id": random.choice(model_ids),
            "fingerprint": "fp-2" if changed_metadata else "fp-1",
            "time_to_first_chunk": random.choice([0.25, 0.375]) * (8 if changed_metadata else 1),
        }
