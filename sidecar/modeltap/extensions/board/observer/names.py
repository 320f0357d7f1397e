"""Decides which names are published. Host, deployment and fine-tune names identify their owner."""

import hmac
import re
from typing import NamedTuple

import msgspec
from yarl import URL

from modeltap.evals.apis import APIS
from modeltap.evals.suite import Suite
from modeltap.extensions.board.report import Name
from modeltap.records.errors import InputError
from modeltap.util.addresses import PROVIDERS

FINE_TUNE = re.compile(r"(^|:)ft[:-]", re.IGNORECASE)


class PublicName(NamedTuple):
    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"


def resolve_public_name(suite: Suite, explicit_name: str | None) -> PublicName:
    """Return `explicit_name`, or the suite's model if the endpoint is the provider's own."""
    if explicit_name:
        provider, _, model = explicit_name.strip().partition("/")
        name = PublicName(provider.lower(), model)
    elif URL(suite.endpoint).origin() == PROVIDERS.get(provider := APIS[suite.api].provider):
        name = PublicName(provider, suite.model)
    else:
        raise InputError(
            "this endpoint's names may be private: specify the public model that it serves, "
            "as in --as openai/gpt-4o"
        )
    if FINE_TUNE.search(suite.model) or FINE_TUNE.search(name.model):
        raise InputError("a fine-tuned model is private, so no other observer can report on it")
    try:
        msgspec.convert(name, tuple[Name, Name])
    except msgspec.ValidationError:
        raise InputError(
            f"{explicit_name or suite.model!r} is not a name like openai/gpt-4o"
        ) from None
    return name


def redact_model_id(model_id: str, name: PublicName, secret: bytes) -> str:
    """Return `model_id` if it is the public name with an optional date, else its keyed hash.

    >>> name = PublicName("openai", "gpt-4o")
    >>> redact_model_id("gpt-4o-2024-08-06", name, b"secret")
    'gpt-4o-2024-08-06'
    >>> redact_model_id("gpt-4o-acme", name, b"secret")[:7]
    'hidden-'
    """
    stem = re.escape(name.model.removesuffix("-latest"))
    is_public = model_id == name.model or re.fullmatch(rf"{stem}([-@][0-9-]{{1,10}})?", model_id)
    return model_id if is_public else f"hidden-{compute_keyed_hash(model_id, secret)}"


def compute_keyed_hash(text: str, secret: bytes) -> str:
    """Use an HMAC, because an unkeyed hash allows a dictionary attack."""
    return hmac.digest(secret, text.encode(errors="replace"), "sha256")[:8].hex()
