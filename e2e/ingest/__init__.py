"""Detection without a proxy, from real instrumentation and a real gateway."""
