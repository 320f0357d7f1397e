"""Inputs that are not text. Every API describes one by a media type and its data, URL or ID."""

import re

from msgspec import Raw, field
from xxhash import xxh3_64_intdigest

from modeltap.dialects.content import ABSENT
from modeltap.dialects.lenient import Wire
from modeltap.dialects.values import sanitize_identifier
from modeltap.records.call import Attachment

_DATA_URL = re.compile(rb"data:([\w.+-]{1,64}/[\w.+-]{1,100})[^,]{0,64},")
_MEDIA_KINDS = ("image", "audio", "video")
_NULL = Raw(b"null")


class Source(Wire):
    """The data, URL or ID under each API's name for it. A `Raw` is hashed without a copy."""

    media_type: str | None = None
    mime_type: str | None = None
    camel_mime_type: str | None = field(default=None, name="mimeType")
    data: Raw = ABSENT
    file_data: Raw = ABSENT
    encoded_bytes: Raw = field(default=ABSENT, name="bytes")
    content: Raw = ABSENT
    url: Raw = ABSENT
    uri: Raw = ABSENT
    file_id: Raw = ABSENT
    file_url: Raw = ABSENT
    file_uri: Raw = ABSENT
    camel_file_uri: Raw = field(default=ABSENT, name="fileUri")
    s3_location: Raw = field(default=ABSENT, name="s3Location")

    def build_attachment(self, kind: str) -> Attachment:
        """`kind` is the media type if the source has none."""
        data = _select_value(self.data, self.file_data, self.encoded_bytes, self.content)
        value = data or _select_value(
            *(self.url, self.uri, self.file_id, self.file_url),
            *(self.file_uri, self.camel_file_uri, self.s3_location),
        )
        media_type = self.media_type or self.mime_type or self.camel_mime_type or kind
        return _build_attachment(media_type, memoryview(value)[1:-1], is_inline=bool(data))


class InputPart(Source):
    """A part of a request's message. It is its own source unless it nests one."""

    type: str | None = None
    text: str | None = None
    source: Source | str | None = None
    file: Source | None = None
    input_audio: Source | None = None
    document: Source | None = None
    image_url: Source | str | None = None
    video_url: Source | str | None = None
    audio_url: Source | str | None = None
    document_url: Source | str | None = None

    def parse_attachment(self) -> Attachment:
        kind = next((kind for kind in _MEDIA_KINDS if kind in (self.type or "")), "file")
        url = self.image_url or self.video_url or self.audio_url or self.document_url
        if isinstance(url, str):
            return _build_attachment(kind, memoryview(url.encode()), is_inline=False)
        source = url or self.source or self.file or self.input_audio or self.document
        return (source if isinstance(source, Source) else self).build_attachment(kind)


def _build_attachment(media_type: str, payload: memoryview, *, is_inline: bool) -> Attachment:
    if header := _DATA_URL.match(payload):
        media_type, payload, is_inline = header[1].decode(), payload[header.end() :], True
    size = len(payload) if is_inline else 0
    return Attachment(sanitize_identifier(media_type), size, xxh3_64_intdigest(payload))


def _select_value(*values: Raw) -> Raw:
    return next((value for value in values if value and value != _NULL), ABSENT)
