#!/usr/bin/env python3
"""Run the board's judge on a simulated steady year. Run it from the repository root.

python -m benchmarks.board_year [--days 365] [--observers 5] [--every-hours 6] [--seed 0]
"""

import argparse
import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the CLI sets it

from tests.extensions.board.simulation import simulate_steady_year


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--observers", type=int, default=5)
    parser.add_argument("--every-hours", type=int, default=6, choices=[1, 2, 3, 4, 6, 8, 12, 24])
    parser.add_argument("--seed", type=int, default=0)
    options, start = parser.parse_args(), time.process_time()
    year = simulate_steady_year(
        options.days, options.observers, options.every_hours * 3600, options.seed
    )
    seconds_per_report = (time.process_time() - start) / year.reports
    print(f"{year.reports:,} reports, {year.partial:,} partial and {year.empty:,} with no answer")
    print(f"{len(year.alerts)} alerts; {year.lone_changes} changes reported by a single feed")
    print(f"days by status: {dict(year.days)}")
    print(f"{seconds_per_report * 1000:.0f} ms of CPU per report, including its generation")
    raise SystemExit(bool(year.alerts))


if __name__ == "__main__":
    main()
