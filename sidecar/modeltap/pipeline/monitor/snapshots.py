"""A detector set as a stored blob. Decoding migrates each detector to its current version."""

from compression import zstd
from typing import Any

from msgspec import Struct, msgpack

from modeltap.pipeline.monitor.detector_sets import DetectorSet, StoredRoute, StoredStream

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_TYPES = {cls.__name__: cls for cls in (StoredStream, StoredRoute)}


class _Header(Struct):
    type: str
    state_versions: dict[str, int] = {}


def encode_snapshot(detector_set: DetectorSet) -> bytes:
    """Compression removes the setup sketch that most of a stream's rows repeat."""
    return zstd.compress(msgpack.encode(detector_set), level=1)


def get_snapshot_size(snapshot: bytes) -> int:
    """Return the size without compression."""
    is_compressed = snapshot.startswith(_ZSTD_MAGIC)
    return (is_compressed and zstd.get_frame_info(snapshot).decompressed_size) or len(snapshot)


def decode_snapshot(snapshot: bytes) -> DetectorSet:
    if snapshot.startswith(_ZSTD_MAGIC):  # version 1 of the database has plain MessagePack
        snapshot = zstd.decompress(snapshot)
    header = msgpack.decode(snapshot, type=_Header)
    cls = _TYPES[header.type]
    outdated = {
        name: version
        for name, detector_type in cls.detector_types.items()
        if (version := header.state_versions.get(name, 1)) != detector_type.spec.state_version
    }
    if outdated:
        fields: dict[str, Any] = msgpack.decode(snapshot)
        for name in outdated.keys() & fields.keys():
            fields[name] = cls.detector_types[name].migrate_state(outdated[name], fields[name])
        fields.pop("state_versions", None)  # its default is the current versions
        snapshot = msgpack.encode(fields)
    return msgpack.decode(snapshot, type=cls)
