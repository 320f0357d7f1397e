"""The common base of the detectors of a categorical value, such as the model ID."""
