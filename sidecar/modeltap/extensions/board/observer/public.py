"""The public suite, which every observer runs."""

from importlib import resources
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modeltap.evals.records import Api, Case
from modeltap.evals.runner.header import compute_digest
from modeltap.evals.suite import Suite, get_output_limit_name, resolve_endpoint
from modeltap.records.errors import InputError


class _SuiteFile(Struct, frozen=True):
    version: int
    output_limit: int
    cases: tuple[Case, ...]


_FILE = msgspec.yaml.decode(
    resources.files(__package__).joinpath("public_suite.yaml").read_bytes(), type=_SuiteFile
)
VERSION = str(_FILE.version)
# A run's suite hash depends on the endpoint, because the output limit parameter has two names.
HASH = compute_digest([_FILE.output_limit, _FILE.cases])


def build_suite(api: Api, model: str, endpoint: str = "", key_env: str = "") -> Suite:
    if key_env and not (key_env.isidentifier() and (key_env.isupper() or key_env.islower())):
        raise InputError("--key-env must be the name of an environment variable, not a key")
    endpoint, key_env = resolve_endpoint(api, endpoint, key_env)
    parameters: dict[str, Any] = {get_output_limit_name(endpoint): _FILE.output_limit}
    return Suite(
        name="public",
        api=api,
        endpoint=endpoint,
        key_env=key_env,
        model=model,
        parameters=parameters,
        cases=tuple(replace(case, parameters=parameters) for case in _FILE.cases),
    )
