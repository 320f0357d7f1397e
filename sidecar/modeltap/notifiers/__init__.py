"""Destinations of findings: the log, and the URLs of the `notify` setting."""
