"""The `phrases` setting."""

from msgspec import Struct, structs


class Phrases(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Phrases by category, in any case and language. They extend `BUILT_IN`."""

    hedges: tuple[str, ...] = ()
    """Such as "perhaps"."""
    refusals: tuple[str, ...] = ()
    """Matched only in an answer's opening."""
    disclaimers: tuple[str, ...] = ()
    """Such as "as an AI"."""
    apologies: tuple[str, ...] = ()
    """Such as "sorry"."""
    preambles: tuple[str, ...] = ()
    """Matched only as an answer's prefix."""

    def __post_init__(self) -> None:
        for category, phrases in structs.asdict(self).items():
            if not all(phrase.strip() for phrase in phrases):
                raise ValueError(f"`{category}` contains a blank phrase")
