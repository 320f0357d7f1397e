"""Builds and updates a run's header."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from modeltap.evals.records import Case, Header, Result
from modeltap.evals.suite import Suite, get_tool_name
from modeltap.records.errors import InputError

# If these changed on resume, the header would misdescribe part of the run.
RESUME_INVARIANT_FIELDS = (
    "model",
    "api",
    "endpoint",
    "region",
    "suite_hash",
    "fixtures",
    "sdk_versions",
)


def build_header(
    suite: Suite, cases: Sequence[Case], purpose: str, sdk_versions: dict[str, str]
) -> Header:
    now = time.time()
    tools: dict[str, set[str]] = {}  # cases may define different schemas under one name
    for case in cases:
        for tool in case.tools:
            tools.setdefault(get_tool_name(tool), set()).add(compute_digest(tool))
    return Header(
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{secrets.token_hex(3)}",
        started=now,
        purpose=purpose,
        suite=suite.name,
        model=suite.model,
        api=suite.api,
        endpoint=suite.endpoint,
        region=suite.region,
        samples=suite.samples,
        suite_hash=compute_digest(sorted(map(compute_digest, suite.cases))),
        prompt_hashes={c.id: compute_digest([c.system, c.prompt, c.messages]) for c in cases},
        parameters=suite.parameters,
        tool_hashes={name: compute_digest(sorted(hashes)) for name, hashes in tools.items()},
        sdk_versions=sdk_versions,
        fixtures={name: _hash_fixture(name, Path(path)) for name, path in suite.fixtures.items()},
    )


def resume_header(old: Header, new: Header) -> Header:
    if changed := [
        name for name in RESUME_INVARIANT_FIELDS if getattr(old, name) != getattr(new, name)
    ]:
        raise InputError(f"cannot resume {old.id}: its {', '.join(changed)} changed since")
    return replace(old, finished=None)


def merge_result(header: Header, result: Result) -> Header:
    if not (answer := result.answer):
        return header
    return replace(
        header,
        resolved_models=tuple(sorted({*header.resolved_models, answer.model} - {""})),
        fingerprints=tuple(sorted({*header.fingerprints, answer.fingerprint} - {""})),
    )


def compute_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _hash_fixture(name: str, path: Path) -> str:
    """Return the SHA-256 of a file, or of a directory's file names and hashes."""
    try:
        if path.is_dir():
            files = {
                str(file.relative_to(path)): file for file in path.rglob("*") if file.is_file()
            }
            return compute_digest(
                {
                    ascii(relative_path): _hash_fixture(name, file)
                    for relative_path, file in files.items()
                }
            )
        if path.exists() and not path.is_file():
            raise InputError(f"the fixture {name} at {path} is neither a file nor a directory")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read the fixture {name} at {path}: {error.strerror}") from None
