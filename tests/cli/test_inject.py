import pytest
import yaml
from click.testing import CliRunner

from modeltap.cli import modeltap
from modeltap.records.errors import InputError

POD = "apiVersion: v1\r\nkind: Pod\r\nmetadata: {name: a}\r\nspec:\r\n  containers:\r\n  - name: é"


def run_inject(*arguments, **options):
    arguments = ["inject", "--image", "modeltap:1", *map(str, arguments)]
    return CliRunner().invoke(modeltap, arguments, catch_exceptions=False, **options)


def test_standard_input_and_files_are_printed_as_one_stream(tmp_path):
    (tmp_path / "a.yaml").write_bytes(POD.encode())
    result = run_inject("-", tmp_path / "a.yaml", input=POD)
    assert [len(pod["spec"]["volumes"]) for pod in yaml.safe_load_all(result.stdout)] == [1, 1]
    assert "if its image sets ANTHROPIC_BASE_URL or " in result.stderr
    assert (tmp_path / "a.yaml").read_bytes() == POD.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_in_place_preserves_encoding_mode_and_symlinks(tmp_path, encoding):
    file, link = tmp_path / "a.yaml", tmp_path / "link.yaml"
    file.write_bytes(POD.encode(encoding))
    file.chmod(0o640)
    link.symlink_to(file)
    assert run_inject("-i", link).stdout == ""
    assert file.read_bytes() == run_inject(input=POD).stdout_bytes.decode().encode(encoding)
    assert (file.stat().st_mode & 0o777, sorted(tmp_path.iterdir())) == (0o640, [file, link])


def test_preflight_failure_in_one_file_modifies_no_file(tmp_path):
    (tmp_path / "a.yaml").write_bytes(POD.encode())
    (tmp_path / "b.yaml").write_bytes(f"{POD}\n  hostNetwork: true".encode())
    with pytest.raises(InputError, match=r"b\.yaml: Pod a: hostNetwork is set"):
        run_inject("-i", tmp_path / "a.yaml", tmp_path / "b.yaml")
    assert (tmp_path / "a.yaml").read_bytes() == POD.encode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-i"], "FILE is required"),
        (["nowhere.yaml"], "cannot read nowhere.yaml"),
        (["--port", "9464"], "must differ"),
        (["--image", ""], "--image"),
        (["--upstream", "a=b"], "^upstream a"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, cause):
    with pytest.raises(InputError, match=cause):
        run_inject(*arguments, input=POD)
