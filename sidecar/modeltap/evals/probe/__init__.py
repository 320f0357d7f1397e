"""Active probes: rounds of one-token calls, compared with the endpoint's own earlier rounds."""
