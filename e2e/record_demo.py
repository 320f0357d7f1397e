"""Record the answers that `modeltap demo` replays: `make demo-recording`."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anthropic import Anthropic

from e2e import smollm
from e2e.components import find_free_port
from e2e.questions import SYSTEM, generate_questions

TARGET = Path(__file__).resolve().parent.parent / "sidecar/modeltap/cli/demo/recording.json.gz"
ANSWER_COUNTS = {smollm.SMALL: 500, smollm.LARGE: 400}
MAX_TOKENS = 160


def record_answers(model: str, prompts: list[str]) -> list[dict[str, object]]:
    port = find_free_port()
    client = Anthropic(base_url=f"http://127.0.0.1:{port}", api_key="none")

    def record_answer(prompt: str) -> dict[str, object]:
        message = client.messages.create(
            model=model,
            system=SYSTEM,
            max_tokens=MAX_TOKENS,
            messages=[{"role": "user", "content": prompt}],
        )
        return {
            "prompt": prompt,
            "text": "".join(block.text for block in message.content if block.type == "text"),
            "stop_reason": message.stop_reason,
            "input_tokens": message.usage.input_tokens
            + (message.usage.cache_read_input_tokens or 0),
            "output_tokens": message.usage.output_tokens,
        }

    with (
        smollm.serve_model(model, model, port, weight_type="F32"),
        ThreadPoolExecutor(smollm.SLOTS) as pool,
    ):
        return list(pool.map(record_answer, prompts))


def main() -> None:
    prompts = iter(generate_questions(seed=0))  # no prompt is used twice
    answers = {
        model: record_answers(model, [next(prompts) for _ in range(count)])
        for model, count in ANSWER_COUNTS.items()
    }
    recording = {"system": SYSTEM, "max_tokens": MAX_TOKENS, "answers": answers}
    TARGET.write_bytes(gzip.compress(json.dumps(recording).encode(), mtime=0))


if __name__ == "__main__":
    main()
