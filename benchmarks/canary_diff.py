#!/usr/bin/env python3
"""Score `canary diff` on real outputs of real model versions.

    canary_diff.py --corpus DIR [--seeds 5] [--permutations 5]

For each `change` pair of DIR/scenarios.json and each seed, a random subset of the cases should
give DRIFT. With each case's two answers randomly permuted, it should give STABLE.
Then the command is timed on 10,000 cases, start-up included.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from detection import Row, load_rows

from modeltap.evals import jsonl
from modeltap.evals.diff import compare_runs

SIZES = 240, 50, 20
TIMED_CASES = 10_000
type Pairs = list[tuple[Row, Row]]


def write_runs(pairs: Pairs, directory: Path) -> list[Path]:
    paths = [directory / "a.jsonl", directory / "b.jsonl"]
    for path, rows in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(json.dumps(row | {"id": i}) + "\n" for i, row in enumerate(rows)))
    return paths


def compute_verdict(pairs: Pairs, directory: Path) -> str:
    before, after = (jsonl.read_run(path)[0] for path in write_runs(pairs, directory))
    return compare_runs(before, after).verdict


def load_changes(corpus: Path) -> dict[str, Pairs]:
    pairs_by_name = {}
    for spec in json.loads((corpus / "scenarios.json").read_text()):
        if spec["kind"] == "change":
            old, new = (
                load_rows(corpus / f"{spec[side]}.jsonl.gz") for side in ("before", "after")
            )
            pairs_by_name[f"{spec['before']} > {spec['after']}"] = [
                (old[i], new[i]) for i in old if i in new
            ]
    return pairs_by_name


def score_subsets(
    swaps: dict[str, Pairs], size: int, seeds: int, permutations: int, directory: Path
) -> None:
    detected, permuted_verdicts, missed = [0] * seeds, Counter[str](), Counter[str]()
    for seed in range(seeds):
        for name, pairs in swaps.items():
            rng = random.Random(f"{seed} {name}")
            subset = rng.sample(pairs, min(size, len(pairs)))
            if compute_verdict(subset, directory) == "DRIFT":
                detected[seed] += 1
            else:
                missed[name] += 1
            for _ in range(permutations):
                permuted = [(a, b) if rng.random() < 0.5 else (b, a) for a, b in subset]
                permuted_verdicts[compute_verdict(permuted, directory)] += 1
    stable_count, total = permuted_verdicts["STABLE"], permuted_verdicts.total()
    stable = f"{stable_count} of {total} ({stable_count / max(total, 1):.1%})"
    print(f"{size} cases: DRIFT on {detected} of {len(swaps)}; permuted, STABLE on {stable}")
    for name, times in missed.most_common():
        print(f"    missed {times} of {seeds}: {name}", flush=True)


def time_command(pairs: Pairs, directory: Path) -> None:
    paths = write_runs(pairs, directory)
    command = [sys.executable, "-m", "modeltap", "canary", "diff", *map(str, paths)]
    start, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    status = subprocess.run(command, capture_output=True, check=False).returncode
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    seconds = time.perf_counter() - start
    timing = f"{seconds:.2f} s, {sum(os.times()[2:4]) - cpu_before:.2f} s of CPU"
    print(f"{len(pairs):,} cases, {megabytes:.0f} MB: {timing}, exit {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--permutations", type=int, default=5, help="per subset")
    options = parser.parse_args()
    swaps = load_changes(options.corpus)
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES if options.seeds else ():
            score_subsets(swaps, size, options.seeds, options.permutations, Path(directory))
        all_pairs = [pair for pairs in swaps.values() for pair in pairs]
        for size in 50, TIMED_CASES:
            time_command(random.Random(0).sample(all_pairs, size), Path(directory))


if __name__ == "__main__":
    main()
