"""OTLP configuration and encoding, shared by receivers and exporters."""
