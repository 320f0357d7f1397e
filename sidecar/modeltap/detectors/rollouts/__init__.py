"""Partial rollouts: a minority of the calls is answered by another model.

`mixture` compares recent calls with its `history`, and `controls` compares the calls of a new
fingerprint or backend with concurrent ones. Both select calls with `sampling`, group them by
request with `strata`, count their features in `counts`, test the counts with `enrichment`, discount
the result by `confounding`, and follow an open finding with `signature`.
"""

from modeltap.detectors.rollouts.controls import ConcurrentControlDetector
from modeltap.detectors.rollouts.mixture import MixtureDetector

__all__ = ["ConcurrentControlDetector", "MixtureDetector"]
