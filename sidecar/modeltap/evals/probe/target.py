"""Describes what to probe as a suite without cases, which is what the runner's caps apply to."""

import re

from modeltap.evals.records import Api
from modeltap.evals.suite import KEY_VARIABLE_PATTERN, Suite, resolve_endpoint
from modeltap.records.errors import InputError


def build_target(api: Api, endpoint: str, key_env: str, model: str) -> Suite:
    if not model.strip():
        raise InputError("the model name is empty")
    if not re.fullmatch(KEY_VARIABLE_PATTERN, key_env):
        raise InputError("key_env (--key-env) is the name of an environment variable, not a key")
    endpoint, key_env = resolve_endpoint(api, endpoint, key_env)
    return Suite(api=api, endpoint=endpoint, key_env=key_env, model=model)
