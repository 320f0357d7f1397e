"""The hub's receivers: observations from sidecars, GenAI spans and LiteLLM's payloads."""
