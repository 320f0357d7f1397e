import re
import subprocess
import sys

from tests.support.servers import reserve_closed_port


def test_demo_detects_weight_swap_then_model_id_change(tmp_path, state_dir, monkeypatch):
    with reserve_closed_port() as unreachable_url:  # the demo must ignore these variables
        for name in "HTTP_PROXY", "ANTHROPIC_BASE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT":
            monkeypatch.setenv(name, unreachable_url)
        demo = subprocess.run(
            [sys.executable, "-m", "modeltap", "demo"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=150,
        )
    assert (demo.returncode, demo.stderr) == (0, "")
    output = " ".join(re.sub(r"\x1b\[[\d;?]*\w", "", demo.stdout).split())
    assert "a recording of SmolLM2-135M" in output
    assert re.findall(r"No finding|\w+ finding, cause \w+", output) == [
        "No finding",
        "shape finding, cause provider",
        "model_id finding, cause provider",
    ]
    assert "from helpdesk-2026-03-01 to helpdesk-2026-09-15" in output
    errors_and_verdicts = re.findall(r"(\d+) \d+ ms (\w+)", output)
    assert errors_and_verdicts == [("0", "quiet"), ("0", "shape"), ("0", "model_id")]
    assert list(tmp_path.iterdir()) == []
