"""One OTLP span per call.

A span is encoded as soon as its call is analysed, without OpenTelemetry's tracer, whose span
objects take several times the CPU time and memory. The SDK's OTEL_* variables apply, and the tests
compare the result with the SDK's.
"""
