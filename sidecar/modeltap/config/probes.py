"""One entry of the `probes` setting."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_FIRST_ROUND_CALLS = 1400


class ProbeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    api: Literal["openai", "anthropic"]
    """`openai` or `anthropic`."""
    daily_calls: Annotated[int, Meta(ge=MAX_FIRST_ROUND_CALLS)]
    """Calls per UTC day for all of the endpoint's models, at least 1400."""
    daily_tokens: Annotated[int, Meta(ge=500_000)] = 1_000_000
    """Tokens likewise, at least 500000."""
    endpoint: str = ""
    """The base URL. By default, the provider's."""
    key_env: str = ""
    """The variable that holds the key."""
    upstream: str = ""
    """The streams' `upstream` label, if it is not the endpoint's host."""
    every_hours: Annotated[float, Meta(gt=0, le=24 * 31)] = 1
    """The interval between rounds. It grows if the budget has under 90 calls a round."""
    per_minute: Annotated[float, Meta(gt=0, le=1e9)] = 120
    """Calls started per minute."""
