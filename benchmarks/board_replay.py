#!/usr/bin/env python3
"""Replay real model changes through the board. This is a replay, not a live catch.

    python -m benchmarks.board_replay DIR [--observers 3] [--seeds 3]

For each `change` pair of DIR/scenarios.json, observers report the old model's answers until they
have baselines, and then the new model's. The delay is the number of runs until the alert.

The corpus has one answer per prompt, and reusing it would count the same evidence twice. So each
observer samples 150 prompts: 50 per baseline run, which the paired later run repeats. That allows
three runs after the change, and a change not detected by then is a miss. Model IDs are withheld.
As a control, each prompt's two answers are randomly permuted.
"""

import argparse
import json
import os
import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the CLI sets it

from benchmarks.detection import load_rows
from modeltap.extensions.board.baseline import BASELINE_RUNS
from modeltap.extensions.board.report import HOUR
from tests.extensions.board.simulation import CASES, BoardSimulation, build_report, extract_reading

type Pairs = list[tuple[str, str]]


def measure_delay(pairs: Pairs, observers: int, rng: random.Random, *, permute: bool) -> int | None:
    samples = [rng.sample(pairs, BASELINE_RUNS * CASES) for _ in range(observers)]
    if permute:
        samples = [[pair[:: rng.choice([1, -1])] for pair in sample] for sample in samples]
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(BoardSimulation(Path(directory), observers)) as simulation,
    ):
        for run in range(2 * BASELINE_RUNS):
            side, run_index = divmod(run, BASELINE_RUNS)
            simulation.now += HOUR
            for observer_index, sample in enumerate(samples):
                texts = (pair[side] for pair in sample[run_index::BASELINE_RUNS])
                readings = [
                    extract_reading(f"case-{case}", text) for case, text in enumerate(texts)
                ]
                simulation.send_report(
                    observer_index, build_report(simulation.now, readings, resolved=())
                )
            if run == BASELINE_RUNS - 1 and simulation.get_model().watching < observers:
                # A baseline was reset by chance, which misaligns its prompts: resample.
                return measure_delay(pairs, observers, rng, permute=permute)
            if simulation.get_model().alerts:
                return run_index + 1
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, metavar="DIR")
    parser.add_argument("--observers", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    options, delays, false_alerts = parser.parse_args(), Counter[int | None](), 0
    for spec in json.loads((options.corpus / "scenarios.json").read_text()):
        if spec["kind"] != "change":
            continue
        old, new = (
            load_rows(options.corpus / f"{spec[side]}.jsonl.gz") for side in ("before", "after")
        )
        pairs = [(old[i]["output"], new[i]["output"]) for i in old if i in new]
        name, pair_delays = f"{spec['before']} > {spec['after']}", []
        for seed in range(options.seeds):
            rng = random.Random(f"{seed} {name}")
            pair_delays.append(measure_delay(pairs, options.observers, rng, permute=False))
            false_alerts += measure_delay(pairs, options.observers, rng, permute=True) is not None
        delays.update(pair_delays)
        print(*(runs or "-" for runs in pair_delays), name, flush=True)
    detected = ", ".join(f"{delays[runs]} in {runs} runs" for runs in sorted(filter(None, delays)))
    print(f"A replay, not a live catch. Of {delays.total()}: {detected}, {delays[None]} missed.")
    print(f"Randomly permuted: {false_alerts} alerts in {delays.total()}.")


if __name__ == "__main__":
    main()
