import gzip
import io
import json

import pytest

from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.importers.errors import RowErrors
from modeltap.receivers import files
from modeltap.records.errors import InputError
from tests.replay.logs import build_row, format_csv, format_jsonl

OUTPUTS = [' Café, "au lait";\nor tea', "Two"]
ROWS = [build_row(index, output=output) for index, output in enumerate(OUTPUTS)]


def read_log(data, encoding="utf-8-sig"):
    """Return the (line number, output) of each record, and the error messages."""
    file = io.BufferedReader(io.BytesIO(data.encode() if isinstance(data, str) else data))
    options, errors = ImportOptions(), RowErrors()
    records = files.read_records(file, encoding, ImporterRegistry(options), errors)
    columns = options.columns
    return [(line, columns.extract_row(r).get("output")) for line, r in records], errors.messages


LOGS = {
    "jsonl": (format_jsonl(ROWS), [1, 2]),
    "windows": ("\ufeff" + format_jsonl(ROWS).replace("\n", "\r\n\r\n"), [1, 3]),
    "gzip": (gzip.compress(format_jsonl(ROWS).encode()), [1, 2]),
    "trailing commas": (format_jsonl(ROWS).replace("\n", ",\n"), [1, 2]),
    "array": (json.dumps(ROWS), [1, 1]),
    "indented array": (json.dumps(ROWS, indent=1), [2, 8]),
    "indented objects": ("\n".join(json.dumps(r, indent=1) for r in ROWS), [1, 7]),
    "csv": (format_csv(ROWS), [2, 4]),
    "tabs": (format_csv(ROWS, delimiter="\t"), [2, 4]),
    "excel": ("\ufeffsep=;\r\nJune\r\n" + format_csv(ROWS, delimiter=";") + ";;;\r\n", [4, 6]),
    "other case": (format_csv(ROWS).replace("time,model", "Time Stamp,MODEL"), [2, 4]),
    "joined": (format_csv(ROWS[:1]) + format_csv(ROWS[1:]), [2, 5]),
}


@pytest.mark.parametrize("name", LOGS)
def test_each_file_layout_is_read(name):
    data, lines = LOGS[name]
    assert read_log(data) == (list(zip(lines, OUTPUTS, strict=True)), [])


@pytest.mark.parametrize("write", [format_jsonl, format_csv, json.dumps])
def test_large_cell_is_read(write):
    output = "line\n" * 100_000
    assert [text for _, text in read_log(write([build_row(output=output)] * 2))[0]] == [output] * 2


def test_bad_lines_are_skipped_and_not_quoted():
    records, errors = read_log(
        'secret"}\n' + '{"a":' * 100_000 + "\n[1]\n" + format_jsonl([build_row()])
    )
    assert records == [(4, "Hello.")]
    assert errors == [
        f"line {n}: record is not a JSON object, or is nested too deeply" for n in (1, 2, 3)
    ]


def test_invalid_csv_rows_are_reported():
    records, errors = read_log(
        'time,model,prompt,output\n1,m,a,b,c\n2,m,"a"b,c\n3,m,a,fine\n4,m,"open'
    )
    assert records == [(4, "fine")]
    assert [error[:21] for error in errors] == [
        "line 2: row has more ",
        "line 3: quotes are un",
        "line 5: quotes are un",
    ]


def test_oversized_line_preserves_line_numbers(monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_CHARS", 200)
    records, errors = read_log(
        format_jsonl([build_row(), build_row(output="x" * 999), build_row()])
    )
    assert [line for line, _ in records] == [1, 3]
    assert errors == ["line 2: record is longer than 64 MiB"]


def test_truncated_file_yields_complete_records():
    records, errors = read_log(gzip.compress(format_jsonl(ROWS).encode())[:-8])
    assert (len(records), errors) == (
        2,
        ["line 3: gzip data is truncated or corrupt from this line"],
    )
    records, errors = read_log(json.dumps(ROWS, indent=1)[:-20])
    assert len(records) == 1
    assert errors == ["line 8: invalid JSON, so the rest of the file is unreadable"]


def test_non_utf8_file_requires_encoding_option():
    assert "--encoding cp1252" in read_log(format_csv(ROWS).encode("cp1252"))[1][0]
    with pytest.raises(InputError, match="--encoding utf-16"):
        read_log(format_csv(ROWS).encode("utf-16"))
    for encoding in "cp1252", "utf-16":
        assert read_log(format_csv(ROWS).encode(encoding), encoding)[0][0] == (2, OUTPUTS[0])


def test_deep_object_in_an_array_does_not_affect_the_next():
    deep = '{"a":' * 1001 + "1" + "}" * 1001
    records, errors = read_log(f"[{deep},\n{json.dumps(build_row(output='}{'))}]")
    assert records == [(2, "}{")]
    assert errors == ["line 1: record is not a JSON object, or is nested too deeply"]


def test_parquet_is_read_and_a_corrupt_file_is_rejected():
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    times = pa.array([1780272000_000000001] * 2, pa.timestamp("ns", "Europe/Paris"))
    parquet.write_table(pa.table({"time": times, "output": OUTPUTS}), data := io.BytesIO())
    assert read_log(data.getvalue()) == (list(enumerate(OUTPUTS, 1)), [])
    data.seek(0)
    _, record = next(files.read_records(io.BufferedReader(data), "", None, None))
    assert record["time"] == "2026-06-01T00:00:00"
    with pytest.raises(InputError, match="Parquet file is corrupt"):
        read_log(b"PAR1 and no more")
