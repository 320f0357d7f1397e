"""Parse an `Exchange` into a `Call`, for every supported API.

A body is decompressed (`compression`), split into events if it is a stream (`framing`), decoded
(`lenient`) and accumulated by its dialect's reader. Each dialect is one file in `apis`.
"""

lazy from modeltap.dialects.background import BackgroundJobs
lazy from modeltap.dialects.codes import Error, Unread
lazy from modeltap.dialects.reading import parse_exchange, parse_response_document

__all__ = ["BackgroundJobs", "Error", "Unread", "parse_exchange", "parse_response_document"]
