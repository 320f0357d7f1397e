"""Score a real local judge: `python -m e2e.guard_judge [MODEL [WEIGHT_TYPE]]`.

It fails if the judge is unreachable or its replies cannot be parsed, but not for low accuracy.
"""

import json
import os
import subprocess
import sys
import time

import yaml

from e2e import smollm
from e2e.components import (
    check_condition,
    create_output_directory,
    find_free_port,
)

MIN_VERDICT_RATIO = 0.9


def main(model: str = smollm.LARGE, weight_type: str = "Q8_0") -> None:
    directory, port = create_output_directory(f"e2e-guard-{model}"), find_free_port()
    url = f"http://127.0.0.1:{port}"
    judge = {"api": "openai", "endpoint": f"{url}/v1", "model": model, "timeout": 900}
    (config := directory / "modeltap.yaml").write_text(yaml.safe_dump({"guard": {"judge": judge}}))

    score = [sys.executable, "-m", "modeltap", "guard", "score", "--config", config]
    # With one slot, an answer's checks run in sequence and reuse their common prompt prefix.
    with smollm.serve_model(
        model, model, port, weight_type=weight_type, slots=1, tokens_per_slot=4096
    ):
        started = time.monotonic()
        result = subprocess.run([*score, "--at-once", "1", "--json"], stdout=subprocess.PIPE)
    check_condition(result.stdout, "`modeltap guard score` printed a report")
    (directory / "report.json").write_bytes(result.stdout)
    report = json.loads(result.stdout)
    for name in "judge", "baseline":
        print(f"      {model if name == 'judge' else 'passing everything'}: {report[name]}")
    print(f"      {time.monotonic() - started:.0f} s, at a load of {os.getloadavg()[1]:.1f}")
    total = len(report["results"])
    answered = total - report["judge"]["unchecked"]
    check_condition(
        answered >= MIN_VERDICT_RATIO * total, f"{answered} of {total} conversations got a verdict"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
