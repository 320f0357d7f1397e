"""Types and constants shared by OpenAI's APIs."""

from modeltap.dialects.lenient import Wire
from modeltap.dialects.values import parse_token_count
from modeltap.records import Usage

# Azure names the deployment in the path, and the body need not name a model.
AZURE_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"
CONTENT_FILTER = "content_filter"  # as a finish reason and as an error code


class ErrorDetail(Wire):
    code: str | int | None = None


class TokenDetails(Wire):
    cached_tokens: float | None = None
    cache_write_tokens: float | None = None
    reasoning_tokens: float | None = None


class TokenCounts(Wire):
    """Usage. Chat Completions uses prompt and completion, and Responses input and output."""

    total_tokens: float | None = None
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None

    def update_usage(self, usage: Usage) -> None:
        """Counts are cumulative, so each one that is present replaces the previous value."""
        if (count := _parse_first_count(self.prompt_tokens, self.input_tokens)) is not None:
            usage.input = count
        if details := self.prompt_tokens_details or self.input_tokens_details:
            usage.cache_read = parse_token_count(details.cached_tokens)
            usage.cache_write = parse_token_count(details.cache_write_tokens)
        if details := self.completion_tokens_details or self.output_tokens_details:
            usage.reasoning = parse_token_count(details.reasoning_tokens)
        if (count := _parse_first_count(self.completion_tokens, self.output_tokens)) is not None:
            # xAI excludes reasoning from the output count, which only the total reveals.
            with_reasoning = count + (usage.reasoning or 0)
            excludes_reasoning = self.total_tokens == (usage.input or 0) + with_reasoning
            usage.output = with_reasoning if excludes_reasoning else count


def is_content_filter_error(error: ErrorDetail | str) -> bool:
    return isinstance(error, ErrorDetail) and error.code == CONTENT_FILTER


def _parse_first_count(count: float | None, fallback: float | None) -> int | None:
    return parse_token_count(fallback if count is None else count)
