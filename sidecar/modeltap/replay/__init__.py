"""Runs the detectors of `serve` over log files.

`reading` drives the input: `chunks` splits the files, and `extraction` converts each chunk to
observations, in `workers` if the logs are large. `timeline` sorts those by time. `analysis` runs
the monitor, which `speculation` may start early, and `terminal` and `page` report the result.
"""
