"""Pins: alias-to-snapshot overrides, stored in a file that is reloaded on change."""

lazy from modeltap.extensions.pins.file import Pin
lazy from modeltap.extensions.pins.live import PinRegistry

__all__ = ["Pin", "PinRegistry"]
