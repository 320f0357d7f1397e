import gzip
import json

import pytest
from click.testing import CliRunner

from modeltap.cli import modeltap
from modeltap.evals import jsonl
from modeltap.records.errors import InputError
from tests.support.runs import generate_texts

ONE = b'{"id": 1, "prompt": "Q", "output": "A", "model": "m"}\n'
TWO = b'{"id": "b", "prompt": "Q", "output": null, "extra": 1}\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("run", ONE + TWO),
        ("run", b"\xef\xbb\xbf" + (ONE + b" \n" + TWO).replace(b"\n", b"\r\n")),
        ("run.gz", gzip.compress(ONE + TWO, mtime=0)),
    ],
)
def test_bom_crlf_and_gzip_are_accepted(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    run, _ = jsonl.read_run(tmp_path / name)
    assert (list(run.cases), run.header.resolved_models) == (["1", "b"], ("m",))
    assert [result.answer and result.answer.text for result in run.results] == ["A", None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1: the file is empty"),
        (ONE + TWO[:20], "line 2: truncated"),
        (ONE + TWO + ONE, "line 3: the ID '1' is already on line 1"),
        (ONE + b'{"id": 2, "prompt": "Q"}', "line 2: .*`output`"),
        (ONE + TWO.replace(b"Q", b"\xe9"), "line 2: not UTF-8"),
    ],
)
def test_error_names_file_and_line(tmp_path, data, message):
    (tmp_path / "run.jsonl").write_bytes(data)
    with pytest.raises(InputError, match=f"run.jsonl, {message}"):
        jsonl.read_run(tmp_path / "run.jsonl")


def run_diff(directory, before, after, *flags):
    (directory / "a.jsonl").write_bytes(before)
    (directory / "b.jsonl").write_bytes(after)
    arguments = ["canary", "diff", str(directory / "a.jsonl"), str(directory / "b.jsonl"), *flags]
    return CliRunner().invoke(modeltap, arguments, standalone_mode=False, catch_exceptions=False)


def test_mismatched_cases_are_rejected_with_line_number(tmp_path):
    with pytest.raises(InputError, match=r"b\.jsonl, line 1: neither the ID 'b'"):
        run_diff(tmp_path, ONE, TWO)
    edited = TWO + ONE.replace(b"Q", b"R")
    with pytest.raises(InputError, match=r"b\.jsonl, line 2: .* another prompt in .*, line 1"):
        run_diff(tmp_path, ONE, edited)
    assert run_diff(tmp_path, ONE, edited, "--skip-edited").return_value == 3


def test_diff_prints_table_and_json_omits_content(tmp_path):
    def encode_rows(texts):
        lines = ({"id": i, "prompt": "secret", "output": text} for i, text in enumerate(texts))
        return "\n".join(map(json.dumps, lines)).encode()

    files = (
        encode_rows(generate_texts(20, 1)),
        encode_rows(generate_texts(20, 2, "Perhaps secret! {}?")),
    )
    text_result, json_output = (
        run_diff(tmp_path, *files),
        run_diff(tmp_path, *files, "--json").stdout,
    )
    assert (text_result.return_value, "hedges per 100 sentences" in text_result.stdout) == (1, True)
    document = json.loads(json_output)
    assert (document["verdict"], document["cases"]) == ("DRIFT", 20)
    assert document["summary"] in text_result.stdout
    assert "secret" not in json_output


def test_prompts_are_normalized_before_comparison(tmp_path):
    files = (ONE.replace(b"Q", text.encode()) for text in ("\xe9 b", "e\u0301\xa0b"))
    assert run_diff(tmp_path, *files).return_value == 0
