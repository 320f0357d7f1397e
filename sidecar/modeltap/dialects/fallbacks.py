"""A router's list of fallback models, as in OpenRouter's `models`."""

import re

from modeltap.records import Prompt

_SNAPSHOT_SUFFIX = re.compile(r"$|-\d")


def is_fallback_model(prompt: Prompt, served_model: str) -> bool:
    """Whether the listed model that `served_model` matches best is not the first choice.

    >>> prompt = Prompt(model="v/a", fallback_models=["v/a-2:free", "w/b"])
    >>> [is_fallback_model(prompt, model) for model in ("v/a-1", "v/a-2", "w/b-0125", "w/bb")]
    [False, True, True, False]
    """
    if not prompt.fallback_models:
        return False
    names = [_normalize_model(model) for model in (prompt.model, *prompt.fallback_models)]
    served = _normalize_model(served_model)
    matches = [
        name
        for name in names
        if served.startswith(name) and _SNAPSHOT_SUFFIX.match(served, len(name))
    ]
    return max(matches, key=len, default=names[0]) != names[0]


def _normalize_model(model: str) -> str:
    """Remove the vendor and the routing variant, such as `:nitro`."""
    return model.rpartition("/")[2].partition(":")[0]
