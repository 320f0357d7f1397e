"""Convert a `Call`, which contains text, to an `Observation`, which contains none."""

lazy from modeltap.features.extractor import FeatureExtractor

__all__ = ["FeatureExtractor"]
