"""Builders and parsers for synthetic logs."""

import csv
import io
import json
import random

from modeltap.importers.columns import ColumnMapper
from modeltap.importers.rows import RowParser

START = 1780272000  # 2026-06-01T00:00:00Z
WORDS = ["kettle", "ladder", "pebble", "violin", "harbour", "walnut", "lantern", "meadow", "anvil"]


def build_row(minute=0, **fields):
    return {"time": START + 60 * minute, "model": "m", "prompt": "Hi?", "output": "Hello."} | fields


def build_traffic(count, *, swap_at=None, **fields):
    """From `swap_at` on, answers are long lists."""
    rng = random.Random(0)

    def build_phrase(length):
        return " ".join(rng.choices(WORDS, k=length))

    def build_answer(index):
        if swap_at is None or index < swap_at:
            return f"The {build_phrase(rng.randint(4, 12))}."
        return "Certainly!\n\n" + "\n".join(
            f"- **{build_phrase(1)}**: {build_phrase(8)}" for _ in range(5)
        )

    return [
        build_row(index, prompt=f"Why {build_phrase(7)}?", output=build_answer(index)) | fields
        for index in range(count)
    ]


def build_model_id_change(change_index, count=60, **fields):
    """Build a log whose model ID changes at `change_index`, independently of answer shape."""
    rows = build_traffic(count, **fields)
    return [
        r | {"response_model": "m-1" if n < change_index else "m-2"} for n, r in enumerate(rows)
    ]


def format_jsonl(rows):
    return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows)


def format_csv(rows, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parse_record(record, *mappings):
    return RowParser().parse_call(ColumnMapper(mappings).extract_row(record))
