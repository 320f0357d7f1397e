import gzip
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from modeltap import dialects
from modeltap.config.settings import Settings
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Exchange, Server
from modeltap.records.errors import InputError
from modeltap.replay.command import run_replay
from modeltap.reporting import findings as report
from tests.importers.test_formats import ANTHROPIC_MESSAGE, LANGFUSE
from tests.replay.logs import (
    START,
    WORDS,
    build_model_id_change,
    build_row,
    build_traffic,
    format_csv,
    format_jsonl,
)

SETTINGS = Settings(key="a key for these tests")


@pytest.fixture
def replay_logs(tmp_path, monkeypatch, capsys):
    """Replay logs named a, b and c. Return the exit code, the output and the warnings."""
    monkeypatch.chdir(tmp_path)

    def replay_logs(*logs, as_json=True, **options):
        for name, log in zip("abc", logs, strict=False):
            Path(name).write_text(log if isinstance(log, str) else format_jsonl(log))
        code = run_replay("abc"[: len(logs)], SETTINGS, as_json=as_json, **options)
        out, err = capsys.readouterr()
        return code, [*map(json.loads, out.splitlines())] if as_json else out, err

    return replay_logs


def strip_locations(findings):
    return [{k: v for k, v in f.items() if k not in ("row", "file")} for f in findings]


def test_findings_match_the_proxy_and_use_no_later_row(replay_logs):
    rows = build_traffic(300, swap_at=200, upstream="u", system="Be brief.")
    code, findings, warnings = replay_logs(rows)
    assert (code, warnings) == (1, "")
    assert (findings[0]["kind"], findings[0]["cause"], findings[0]["file"]) == (
        "shape",
        "provider",
        "a",
    )
    assert 200 < findings[0]["row"] <= 300
    assert replay_logs(rows[: findings[0]["row"]])[1] == findings[:1]

    served = []
    monitor, extractor = (
        Monitor(notify=served.append),
        FeatureExtractor(SETTINGS.key, phrases=SETTINGS.phrases),
    )
    for r in rows:
        messages = [{"role": "user", "content": r["prompt"]}]
        request = {"model": "m", "system": r["system"], "messages": messages}
        response = {"content": [{"type": "text", "text": r["output"]}]}
        exchange = Exchange(
            server=Server("u", "localhost", 1),
            method="POST",
            path="/v1/messages",
            request_headers={},
            request_body=[json.dumps(request).encode()],
            status=200,
            response_headers={"content-type": "application/json"},
            response_body=[json.dumps(response).encode()],
            time=float(r["time"]),
            duration=0,
        )
        monitor.process_observation(
            extractor.extract_observation(dialects.parse_exchange(exchange))
        )
    assert json.loads(json.dumps([*map(report.build_document, served)])) == strip_locations(
        findings
    )


def test_exit_codes(replay_logs):
    assert replay_logs(build_traffic(300)) == (0, [], "")
    code, findings, warnings = replay_logs(build_traffic(5))
    assert (code, findings) == (3, [])
    assert "0 of 1 stream could be judged" in warnings


def test_any_order_gives_the_same_findings(replay_logs):
    rows = build_model_id_change(40)
    _, expected, _ = replay_logs(rows)
    line = expected[0]["row"]
    for logs, warning in [
        ([rows[30:], format_csv(rows[:30])], ""),
        ([rows[1::2], rows[::2]], ""),
        ([rows[::-1]], "a is newest first"),
        ([random.Random(0).sample(rows, len(rows))], "a goes back in time"),
    ]:
        _, findings, warnings = replay_logs(*logs)
        assert strip_locations(findings) == strip_locations(expected)
        assert warning in warnings
        assert logs[findings[0]["file"] == "b"][findings[0]["row"] - 1] == rows[line - 1]


def test_equal_times_keep_logged_order(replay_logs):
    rows = [
        r | {"time": build_row(index // 25)["time"]}
        for index, r in enumerate(build_model_id_change(40))
    ]
    line = replay_logs(build_model_id_change(40))[1][0]["row"]
    assert replay_logs(rows)[1][0]["row"] == line
    assert replay_logs(rows[::-1])[1][0]["row"] == len(rows) + 1 - line
    assert replay_logs(rows[30:], rows[:30])[1][0]["row"] == line - 30


def test_bad_rows_are_counted_and_the_first_few_reported(replay_logs):
    code, _, warnings = replay_logs([build_row(time="a secret")] * 25 + build_model_id_change(40))
    assert code == 1
    assert warnings.startswith("modeltap: a, line 1: time cannot be parsed")
    assert warnings.splitlines()[10] == "modeltap: a: 15 more bad rows skipped"
    assert "secret" not in warnings


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ("", {}, "a has no usable row: it contains no model call"),
        ("Dear diary\n", {}, "a: file is neither JSONL nor CSV"),
        ([build_row(output=None)], {}, "line 1: output is missing .* --column output="),
        (
            [build_row(), build_row(time="1/2/2026")],
            {},
            "a: line 2: the date 1/2/2026 is ambiguous",
        ),
        ([build_row()], {"column": ["promt=q"]}, "--column promt=q: expected NAME=YOURS"),
        ([build_row()], {"encoding": "runes"}, "unknown encoding"),
        ([build_row()], {"html": "nowhere/r.html"}, "an existing directory"),
        ([build_row()], {"html": "a"}, "exists, and is not a report"),
    ],
)
def test_unusable_input_raises_input_error(replay_logs, log, options, message):
    with pytest.raises(InputError, match=message):
        replay_logs(log, **options)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="gone: No such file"):
        run_replay([str(tmp_path / "gone")], SETTINGS)


def test_unmatched_column_mapping_warns(replay_logs):
    assert "no row has tpoic" in replay_logs([build_row(topic="x")], column=["route=tpoic"])[2]


def test_summary_lists_streams_findings_and_scope(replay_logs):
    rows = [
        *build_model_id_change(40, model="[red]m\x1b", service="desk"),
        build_row(61, status=500),
    ]
    _, out, _ = replay_logs(rows, as_json=False)
    assert re.search(r"\[red]m\\x1b \(service desk\) +60 +(learning|watching)", out)
    assert "the model that answers went from m-1 to m-2." in out
    assert "Still open when the log ends." in out
    assert "61 calls from 2026-06-01 00:00 UTC to 2026-06-01 01:01 UTC" in out
    assert "1 call belonged to no stream" in out


def test_report_plots_changed_metrics_and_omits_content(replay_logs):
    swapped = build_traffic(300, swap_at=200, model="<script>")
    slowed = [
        r | {"duration": 1 + 4 * (index >= 150)}
        for index, r in enumerate(build_traffic(300, route="r"))
    ]
    replay_logs(swapped, slowed, build_model_id_change(40), html="r.html")
    page = Path("r.html").read_text()
    plots = dict(re.findall(r'aria-label="(.*?) over time">(.*?)</svg>', page))
    assert re.findall(r"UTC: (.*?)<", plots["answers from m-2"]) == ["0%"] * 5 + ["100%"] * 3
    assert "the time for a 100-token answer" in plots
    assert len(plots) > 2
    assert "&lt;script&gt;" in page
    assert not re.search("|".join(["<script", "http:", "https:", "src=", *WORDS]), page)


@pytest.mark.parametrize(
    ("swap", "tolerance_minutes"),
    [({"response_model": "m-2"}, 0), ({"output": "- **Certainly**: yes.\n" * 9}, 8)],
)
def test_reverted_swap_has_its_end_dated(replay_logs, swap, tolerance_minutes):
    rows = build_traffic(600, response_model="m-1")
    rows[200:280] = [row | swap for row in rows[200:280]]
    _, out, _ = replay_logs(rows, as_json=False, html="r.html")
    hour, minute = map(int, re.search(r"ended at about 2026-06-01 (\d+):(\d+)", out).groups())
    assert abs(60 * hour + minute - 279) <= tolerance_minutes
    assert f"ended at about 2026-06-01 {hour:02}:{minute:02}" in Path("r.html").read_text()


def test_command_reads_stdin_and_leaves_no_temporary_files(tmp_path):
    process = subprocess.run(
        [sys.executable, "-m", "modeltap", "replay", "--json", "-"],
        input=gzip.compress(format_csv(build_model_id_change(40)).encode()),
        env={"TMPDIR": str(tmp_path)},
        capture_output=True,
    )
    assert (process.returncode, process.stderr, list(tmp_path.iterdir())) == (1, b"", [])
    assert json.loads(process.stdout).items() >= {"kind": "model_id", "file": "-"}.items()


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ({"response_model": "m-1"}, {"response_model": "m-2"}, "model_id"),
        ({"fingerprint": "a"}, {"fingerprint": "b"}, "fingerprint"),
        ({"duration": 1}, {"duration": 5}, "service"),
    ],
)
def test_calls_without_content_feed_the_metadata_detectors(replay_logs, before, after, kind):
    rows = [
        build_row(index, output={}, output_tokens=50, **(before if index < 150 else after))
        for index in range(300)
    ]
    assert {finding["kind"] for finding in replay_logs(rows)[1]} == {kind}
    assert replay_logs(rows[:150])[:2] == (3, [])


def test_summary_names_the_format_duplicates_and_unjudged_calls(replay_logs):
    rows = [LANGFUSE | {"id": "a"}, LANGFUSE | {"id": "b", "output": "[REDACTED]"}]
    without_content = [row | {"input": None, "output": None} for row in rows[:1]]
    code, out, _ = replay_logs(format_csv(rows + without_content), as_json=False)
    assert code == 3
    assert "Format: Langfuse. 2 calls" in out
    assert "Only metadata was judged for 1 call (1 redacted). 1 record repeated a call." in out


def test_innermost_span_wins_in_any_file_order(replay_logs):
    def build_span(index, span_id, margin, **fields):
        start = START + 60 * index
        times = {"startTime": start - margin, "endTime": start + 2 + margin}
        return LANGFUSE | {"traceId": str(index), "id": span_id} | times | fields

    parents = [build_span(index, "a", 1, model="m") for index in range(60)]
    children = [
        build_span(index, "b", 0, parentObservationId="a", model=f"m-2026030{1 + index // 40}")
        for index in range(60)
    ]
    expected = strip_locations(replay_logs(children)[1])
    assert expected[0]["kind"] == "model_id"
    assert strip_locations(replay_logs(parents, children)[1]) == expected


def test_invalid_optional_cell_is_reported_once(replay_logs):
    _, _, warnings = replay_logs(build_traffic(3, latency="slow"))
    assert warnings.count("duration is invalid in 3 rows") == 1
    assert "3 calls" in warnings


def test_undated_batch_results_get_the_time_of_their_file(tmp_path, capsys):
    path = tmp_path / "results.jsonl"
    path.write_text(format_jsonl([{"custom_id": "1", "result": {"message": ANTHROPIC_MESSAGE}}]))
    os.utime(path, (START, START))
    assert run_replay([str(path)], SETTINGS) == 3
    assert "1 call from 2026-06-01 00:00 UTC" in capsys.readouterr().out
