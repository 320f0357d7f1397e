"""Sources of calls and observations."""
