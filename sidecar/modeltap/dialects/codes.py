"""The error codes of parsing. They become label values, so the set is small and fixed."""

from enum import StrEnum


class Error(StrEnum):
    """`Call.error`, when neither the relay nor the HTTP status reported the failure."""

    STREAM_ERROR = "stream_error"  # an error event in a stream with a successful status
    RESPONSE_ERROR = "response_error"  # an error document under a successful status
    INCOMPLETE_STREAM = "incomplete_stream"  # the stream ended before the answer was complete


class Unread(StrEnum):
    """`Call.unread`."""

    UNKNOWN_API = "unknown_api"  # no dialect has this method and path
    TOO_LARGE = "too_large"  # too many bytes, before or after decompression, or JSON values
    UNDECODABLE = "undecodable"  # an unknown or corrupt content encoding
    UNKNOWN_CONTENT_TYPE = "unknown_content_type"  # neither JSON nor a stream of it
    MALFORMED = "malformed"  # a body, or one of its events, is not a JSON object
    NO_ANSWER = "no_answer"  # a redirect, a queued job, or JSON without an answer
    # The rest describe a log or a span of a call that succeeded.
    NO_CONTENT = "no_content"  # the prompt or the answer was not recorded
    TRUNCATED = "truncated"  # the logger cut one of them short
    REDACTED = "redacted"  # the logger replaced one of them with a placeholder
    UNRECOGNISED = "unrecognised"  # the answer has an unknown structure


# A call with one of these codes has valid metadata, such as model IDs, usage and latency.
METADATA_ONLY_CODES = frozenset(
    {Unread.NO_CONTENT, Unread.TRUNCATED, Unread.REDACTED, Unread.UNRECOGNISED}
)


class UnreadableError(ValueError):
    def __init__(self, code: Unread) -> None:
        self.code = code.value
        super().__init__(self.code)
