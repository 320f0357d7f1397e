"""The one runtime around the detectors: streams, findings and checkpoints."""

from modeltap.pipeline.monitor.history import Bin, Episode
from modeltap.pipeline.monitor.monitor import Monitor
from modeltap.pipeline.monitor.stream_status import StreamStatus

__all__ = ["Bin", "Episode", "Monitor", "StreamStatus"]
