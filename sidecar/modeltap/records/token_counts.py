"""Reported token usage, with the character counts that should explain it."""

from typing import Annotated

from msgspec import Meta, Struct

CLASS_COUNT = 28  # the character classes of `features.token_counts`, stored by position

type Count = Annotated[int, Meta(ge=0, le=1 << 42)]  # allows for sums of reported counts
type Digest = Annotated[int, Meta(ge=0)]  # keyed
type ClassCounts = Annotated[
    tuple[Count, ...], Meta(min_length=CLASS_COUNT, max_length=CLASS_COUNT)
]


class TextTokens(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The tokens reported for a request's or an answer's text."""

    tokens: Count
    # Calls with equal `overhead` have the same tokens outside the text: tools, history, template.
    overhead: Digest
    text: ClassCounts  # of the last turn, or of the answer
    system: ClassCounts | None = None  # of the system prompt

    @property
    def byte_count(self) -> int:
        return sum(self.text) + sum(self.system or ())


class TokenCounts(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    backend: Digest  # of the deployment, host and model ID, each of which may count differently
    effort: Digest = 0  # of the request's reasoning level and steering settings
    total_input: Count | None = None
    reasoning: Count | None = None
    # None if the reported count includes tokens that vary and that the text does not show.
    input: TextTokens | None = None
    output: TextTokens | None = None
