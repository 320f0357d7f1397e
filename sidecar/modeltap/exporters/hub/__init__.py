"""Export observations to a hub as OTLP log records."""

from modeltap.exporters.hub.exporter import HubExporter, create_transport

__all__ = ["HubExporter", "create_transport"]
