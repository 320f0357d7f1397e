"""Points an application's SDKs at the sidecar without changing their traffic's destination."""

import io
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.records.errors import InputError
from modeltap.util.addresses import parse_base_url

# Files such as .envrc match ".env*" but have another syntax, and dotenv warns about each line.
logging.getLogger("dotenv").setLevel(logging.ERROR)


class Sdk(NamedTuple):
    variable: str
    upstream: str  # the name of its upstream
    suffix: str = ""  # the path of its default base URL
    only_if_set: bool = False  # setting the variable would itself change where traffic goes


SDKS = [
    Sdk("ANTHROPIC_BASE_URL", "anthropic"),
    Sdk("OPENAI_BASE_URL", "openai", "/v1"),
    Sdk("GOOGLE_GEMINI_BASE_URL", "gemini"),
    Sdk("OPENAI_API_BASE", "openai-legacy", only_if_set=True),  # LangChain and LiteLLM
    Sdk("AZURE_OPENAI_ENDPOINT", "azure", only_if_set=True),
    Sdk("ANTHROPIC_VERTEX_BASE_URL", "anthropic-vertex", only_if_set=True),
    Sdk("ANTHROPIC_FOUNDRY_BASE_URL", "anthropic-foundry", only_if_set=True),
    Sdk("CO_API_URL", "cohere", only_if_set=True),
]
# Not set, because changing them can break an application: Bedrock's URL, whose signatures cover the
# host; OLLAMA_HOST, which is also the server's bind address; and GOOGLE_VERTEX_BASE_URL, with which
# the SDK may skip loading credentials.

EXAMPLE_SUFFIXES = {".example", ".sample", ".template", ".dist"}


def plan_upstreams(
    settings: Settings, environ: Mapping[str, str]
) -> tuple[dict[str, URL], dict[str, str]]:
    """Return the upstreams by name, and the sidecar path for each SDK's variable."""
    upstreams, paths = dict(settings.get_upstream_urls()), {}
    explicit_names = set(upstreams) if settings.upstream else set()
    for sdk in SDKS:
        if (
            existing_url := environ.get(sdk.variable, "").strip()
        ) and sdk.upstream not in explicit_names:
            upstreams[sdk.upstream] = parse_base_url(existing_url, sdk.variable)
            paths[sdk.variable] = f"/{sdk.upstream}"
        elif sdk.upstream in upstreams or ("" in upstreams and not sdk.only_if_set):
            name = sdk.upstream if sdk.upstream in upstreams else ""
            has_no_path = upstreams[name].path == "/"
            paths[sdk.variable] = f"/{name}".rstrip("/") + (sdk.suffix if has_no_path else "")
    # Some libraries prefer OPENAI_BASE_URL, so setting it would override OPENAI_API_BASE.
    if (
        "OPENAI_API_BASE" in paths
        and not environ.get("OPENAI_BASE_URL")
        and "openai" not in explicit_names
    ):
        paths.pop("OPENAI_BASE_URL", None)
    return upstreams, paths


def check_env_files(settings: Settings, command: Sequence[str], environ: Mapping[str, str]) -> None:
    """Reject a base URL in a .env file: loaders skip variables that are set, so it is shadowed."""
    explicit_names = set(settings.get_upstream_urls()) if settings.upstream else set()
    unset_variables = {
        sdk.variable: sdk.upstream
        for sdk in SDKS
        if not environ.get(sdk.variable) and not explicit_names & {"", sdk.upstream}
    }
    for file in _find_env_files(command):
        with suppress(OSError):
            stream = io.StringIO(file.read_text("utf-8-sig", "replace"))
            for variable, value in dotenv_values(stream=stream, interpolate=False).items():
                if variable in unset_variables and value:
                    raise InputError(
                        f"{file} sets {variable}, and modeltap cannot tell if the command uses it: "
                        f"export it, or give --upstream {unset_variables[variable]}=URL"
                    )


def _find_env_files(command: Sequence[str]) -> list[Path]:
    """Loaders search upwards from the working directory or from the script."""
    start_paths = [Path.cwd(), *(Path(argument).absolute() for argument in command[1:])]
    directories = {directory for start in start_paths for directory in (start, *start.parents)}
    files: list[Path] = []
    for directory in sorted(directories):
        with suppress(OSError):  # an argument may not be a valid path
            files += (f for f in directory.glob(".env*") if f.suffix not in EXAMPLE_SUFFIXES)
    return files


def build_sdk_environment(
    sidecar_url: URL, paths: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the application's environment. An outbound proxy must not be used for the sidecar."""
    overrides = {variable: f"{sidecar_url}{path}" for variable, path in paths.items()}
    no_proxy = environ.get("no_proxy") or environ.get("NO_PROXY")
    if no_proxy != "*" and any(
        name.lower() in {"http_proxy", "all_proxy", "https_proxy"} for name in environ
    ):
        overrides["no_proxy"] = overrides["NO_PROXY"] = ",".join(
            filter(None, [no_proxy, sidecar_url.host])
        )
    return {**environ, **overrides}
