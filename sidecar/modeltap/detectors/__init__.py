"""Online detectors. A `Detector` subclass that declares a `spec` in this package is discovered."""
