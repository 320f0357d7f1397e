"""`modeltap demo`: the real SDK and sidecar, with a mock provider that swaps its model."""

from modeltap.cli.demo.scenario import run_demo

__all__ = ["run_demo"]
