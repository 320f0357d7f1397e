"""The guard for relayed traffic.

The `dispatcher` selects calls on the relay's event loop and submits them to the `worker`. On its
own thread, the worker parses each call (`transcript`), judges it and sends a `report` to `metrics`,
`events` and `reviews`. `store` persists state, and `chains` tracks replaced answers.
"""

from modeltap.extensions.guard.dispatcher import run_guard

__all__ = ["run_guard"]
