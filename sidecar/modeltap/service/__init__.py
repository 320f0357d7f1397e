"""`serve` and `hub`: one builder, and two lists of components."""

from modeltap.service.services import run_hub, run_sidecar

__all__ = ["run_hub", "run_sidecar"]
