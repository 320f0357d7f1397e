#!/usr/bin/env python3
"""Measure `modeltap replay` on three logs, each at its full size and at a tenth of it.

    replay.py --corpus DIR [--baseline COMMAND] [--rows 30000] [--logs LOG...] [--html] -- modeltap

The logs are steady traffic, built from the corpus's prompts and answers in random order:

    prose    flat rows of one stream
    streams  request and response bodies of 100 streams
    agent    request and response bodies of conversations with tool calls; half as many rows

Times include the start. CPU and memory cover the process tree. Memory is the proportional set
size, which counts shared pages once.
"""

import gzip
import itertools
import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from harness import create_corpus_parser

type Json = dict[str, Any]

START, ROW_INTERVAL = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=60)
VERDICT_EXIT_CODES = {0, 1, 3}
SAMPLE_SECONDS = 0.1
STREAM_COUNT, MAX_TOOL_TURNS = 100, 6
TOOL_NAMES = "search_documents", "read_document", "list_tickets", "update_ticket", "send_message"
TOOL_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def generate_prose_rows(corpus: list[Json], random: Random) -> Iterator[Json]:
    while sample := random.choice(corpus):
        yield {"model": "m", "prompt": sample["prompt"], "output": sample["output"]}


def generate_stream_rows(corpus: list[Json], random: Random) -> Iterator[Json]:
    while sample := random.choice(corpus):
        request = {
            "model": f"m{random.randrange(STREAM_COUNT)}",
            "messages": [
                {"role": "system", "content": "You are a helpful assistant."},
                {"role": "user", "content": sample["prompt"]},
            ],
            "temperature": 0.7,
        }
        yield build_exchange(request, {"role": "assistant", "content": sample["output"]}, random)


def generate_agent_rows(corpus: list[Json], random: Random) -> Iterator[Json]:
    """Each request repeats its conversation's earlier turns."""
    system = {"role": "system", "content": "\n".join(sample["output"] for sample in corpus[:3])}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": TOOL_SCHEMA}}
        for name in TOOL_NAMES
    ]
    while task := random.choice(corpus):
        messages = [system, {"role": "user", "content": f"{task['prompt']} #{random.random()}"}]
        request = {"model": "m", "messages": messages, "tools": tools}
        for step in random.choices(corpus, k=random.randint(1, MAX_TOOL_TURNS)):
            call_id, arguments = f"call_{random.getrandbits(64):x}", {"query": step["prompt"][:80]}
            function = {"name": random.choice(TOOL_NAMES), "arguments": json.dumps(arguments)}
            tool_call = {"id": call_id, "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
            yield build_exchange(request, message, random)
            result = {"role": "tool", "tool_call_id": call_id, "content": step["output"]}
            messages += message, result
        yield build_exchange(request, {"role": "assistant", "content": task["output"]}, random)


def build_exchange(request: Json, message: Json, random: Random) -> Json:
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    input_tokens, output_tokens = len(json.dumps(request)) // 4, len(json.dumps(message)) // 4
    response = {
        "id": f"chatcmpl-{random.getrandbits(64):x}",
        "object": "chat.completion",
        "model": f"{request['model']}-2026-01-01",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
    }
    duration = round((0.3 + output_tokens / 80) * random.lognormvariate(0, 0.2), 3)
    return {"duration": duration, "request": request, "response": response}


# Each log's generator, and its row count as a fraction of `--rows`.
LOGS = {
    "prose": (generate_prose_rows, 1),
    "streams": (generate_stream_rows, 1),
    "agent": (generate_agent_rows, 0.5),
}


def load_corpus(directory: Path) -> list[Json]:
    paths = sorted(directory.glob("*.jsonl.gz"))
    lines = (line for path in paths for line in gzip.decompress(path.read_bytes()).splitlines())
    return list(map(json.loads, lines))


def write_log(path: Path, rows: Iterator[Json], row_count: int) -> None:
    with path.open("w") as log:
        for index, row in enumerate(itertools.islice(rows, row_count)):
            print(json.dumps({"time": (START + index * ROW_INTERVAL).isoformat()} | row), file=log)


def get_tree_pss_megabytes(pid: int) -> float:
    with suppress(OSError, IndexError):  # the process has just ended
        kilobytes = Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(kilobytes) / 1024 + sum(map(get_tree_pss_megabytes, map(int, children)))
    return 0


def measure_command(arguments: list[str]) -> Measurement:
    peak_megabytes, start_times, start = 0.0, os.times(), time.monotonic()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as child:
        while child.returncode is None:
            peak_megabytes = max(peak_megabytes, get_tree_pss_megabytes(child.pid))
            with suppress(subprocess.TimeoutExpired):
                child.wait(SAMPLE_SECONDS)
    assert child.returncode in VERDICT_EXIT_CODES, f"{arguments} exited with {child.returncode}"
    cpu_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])  # of children that have ended
    return Measurement(time.monotonic() - start, cpu_seconds, peak_megabytes)


def format_measurement(measurement: Measurement, row_count: int) -> str:
    wall_seconds, cpu_seconds, peak_megabytes = measurement
    return f"{row_count / wall_seconds:,.0f} | {cpu_seconds:.1f} | {peak_megabytes:.0f}"


def main() -> None:
    parser = create_corpus_parser(__doc__)
    parser.add_argument("--baseline", type=shlex.split, help="another modeltap, to compare with")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS)
    parser.add_argument("--html", action="store_true", help="also write the report")
    options = parser.parse_args()
    corpus = load_corpus(options.corpus)
    print("| Log | Rows | MB | Version | Rows a second | CPU, s | Peak memory, MB | Speedup |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log.jsonl")
        arguments = ["replay", str(log), *([f"--html={log}.html"] if options.html else [])]
        for name, divisor in itertools.product(options.logs, (10, 1)):
            generate_rows, fraction = LOGS[name]
            row_count = int(options.rows * fraction / divisor)
            write_log(log, generate_rows(corpus, Random(0)), row_count)
            prefix = f"| {name} | {row_count:,} | {log.stat().st_size / 2**20:.0f}"
            current, speedup = measure_command(options.command + arguments), ""
            if options.baseline and divisor == 1:
                baseline = measure_command(options.baseline + arguments)
                print(f"{prefix} | baseline | {format_measurement(baseline, row_count)} | |")
                speedup = f"{baseline.wall_seconds / current.wall_seconds:.1f}"
            figures = format_measurement(current, row_count)
            print(f"{prefix} | current | {figures} | {speedup} |", flush=True)
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
