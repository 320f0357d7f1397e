"""The files that `canary init` writes."""

import json
import re
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2

from modeltap.evals import suite
from modeltap.evals.endpoints import resolve_endpoint
from modeltap.evals.records import Api
from modeltap.extensions.canary import pin_file
from modeltap.extensions.canary.starter.draft import Draft
from modeltap.records.errors import InputError

MODELS = {
    "anthropic": "claude-sonnet-4-5",
    "bedrock": "us.amazon.nova-pro-v1:0",
    "gemini": "gemini-2.5-flash",
    "openai": "gpt-4o",
    "responses": "gpt-4o",
}
WORKFLOW = "github-workflow.yml"


def write_starter_files(
    path: Path, *, api: Api, model: str, draft: Draft | None, **connection: str
) -> tuple[suite.Suite, dict[Path, bool]]:
    """Write the suite and its related files. Return it, and whether each file was created.

    The cases of `draft` replace the starter cases, and make the suite file private.
    `connection` has the suite's `endpoint`, `region` and `key_env`.
    """
    is_draft = draft is not None
    text = _render(
        "suite.yaml", api=api, model=model or MODELS[api], is_draft=is_draft, **connection
    )
    if draft:
        endpoint, _ = resolve_endpoint(api, **connection)
        text += draft.format_cases(suite.get_output_limit_name(endpoint))
    loaded = suite.load(path) if path.exists() else _validate_suite_text(text)
    archive = path.with_name("archive.db")
    ignored = "# These hold prompts and answers.\n/archive.db*\n/evidence*\n"
    files = {
        path: text,
        pin_file.get_pin_path(path): pin_file.Pin(model=loaded.model).to_yaml(),
        path.with_name(WORKFLOW): _render(
            WORKFLOW, suite=path, archive=archive, key=loaded.key_env
        ),
        path.with_name(".gitignore"): ignored + f"/{path.name}\n" * is_draft,
    }
    return loaded, {
        file: _create_if_missing(file, content, 0o600 if is_draft and file == path else 0o666)
        for file, content in files.items()
    }


def _render(name: str, **values: object) -> str:
    # GitHub Actions expressions conflict with Jinja's default delimiters.
    templates = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: (
            text if re.fullmatch(r"\w[\w./-]*", text := str(value)) else json.dumps(text)
        ),
    )
    source = resources.files(__name__).joinpath(f"{name}.jinja").read_text(encoding="utf-8")
    return templates.from_string(source).render(values)


def _validate_suite_text(text: str) -> suite.Suite:
    """Validate before writing: existing files are never overwritten, so a bad one would stay."""
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, "suite.yaml")
        temporary_path.write_text(text, encoding="utf-8")
        try:
            return suite.load(temporary_path)
        except InputError as error:
            raise InputError(str(error).split(": ", 1)[-1]) from None


def _create_if_missing(path: Path, text: str, mode: int) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or path.exists():
            return False
        path.touch(mode, exist_ok=False)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return True
