"""`shape`: the distribution of the answers has changed.

`independence` selects the calls that count, and `row` groups them by conversation. `blocks` turns
rows into matrices, and `evidence` tests the newest rows against the rest. `cause`, `edits` and
`labels` attribute a change, `explain` describes it, and `recovery` detects its end. `detector`
holds the state and schedules the tests, earlier if `screening` suspects a change.
"""

from modeltap.detectors.shape.detector import ShapeDetector

__all__ = ["ShapeDetector"]
