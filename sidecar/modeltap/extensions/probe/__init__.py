"""Probes that `serve` and `hub` run on the models in live traffic."""
