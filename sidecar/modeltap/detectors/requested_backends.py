"""Whether the application changed the hosts, tier, speed or region that it asks for."""

from msgspec import Struct

from modeltap.records import Observation
from modeltap.stats.shares import Proportion, compute_log_likelihood_ratio

MAX_CALLS = 1000
MIN_PRECEDING_CALLS = 25
THRESHOLD = 4  # a log-likelihood ratio; one call with a value that the previous 25 lack reaches it


class RequestedBackends(Struct):
    hashes: list[int] = []  # `requested_backend` of the latest calls

    def add_call(self, observation: Observation) -> None:
        request = observation.request
        if observation.requested_backend or (request and request.link is not None):
            self.hashes.append(observation.requested_backend)
        else:  # a failed call, or one from modeltap 0.1, has no information
            self.hashes += self.hashes[-1:]
        if len(self.hashes) > 2 * MAX_CALLS:
            del self.hashes[:MAX_CALLS]

    def has_changed(self, call_count: int) -> bool:
        """Return whether the last `call_count` calls differ from those just before them."""
        preceding_count = max(call_count, MIN_PRECEDING_CALLS)
        before = self.hashes[-call_count - preceding_count : -call_count]
        after = self.hashes[-call_count:]
        return bool(before) and any(
            compute_log_likelihood_ratio(
                Proportion(before.count(value), len(before)),
                Proportion(after.count(value), len(after)),
            )
            >= THRESHOLD
            for value in set(after)
        )
