from modeltap.detectors.rollouts.enrichment import Pattern
from modeltap.detectors.rollouts.sampling import Sample
from modeltap.detectors.rollouts.signature import MAX_SKIPPED_CALLS, Signature


def collect_outcomes(stratum, call_count):
    """Submit calls without the pattern, which is in stratum 1."""
    signature = Signature(Pattern(stratum=1, feature=5), control_rate=0.01, rate=0.4)
    sample = Sample(0, "", b"", b"", b"", stratum)
    return [signature.detect_end(sample) for _ in range(call_count)]


def test_calls_of_the_stratum_without_the_pattern_end_the_finding():
    outcomes = collect_outcomes(1, 60)
    assert (outcomes[30], outcomes[-1]) == (None, "returned")


def test_finding_expires_if_its_stratum_has_no_more_calls():
    *earlier_outcomes, last_outcome = collect_outcomes(0, MAX_SKIPPED_CALLS)
    assert (set(earlier_outcomes), last_outcome) == ({None}, "expired")
