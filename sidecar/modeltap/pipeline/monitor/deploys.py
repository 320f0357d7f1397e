"""Lasting changes in a stream's request setup. A harmless one raises no finding.

Calls are grouped in windows. A bit of the setup sketch has flipped if it is constant throughout a
window, and had the other value when it was last constant. A template's variables and a mix of
templates are never constant at both values, and a rollout flips its bits when it completes.
"""

from msgspec import Struct
from xxhash import xxh32_intdigest

from modeltap.features.setup import HASH_BITS, PARTS, TEMPLATE_BITS
from modeltap.records import Observation

WINDOW_CALLS, WINDOW_SECONDS = 24, 300  # a window is complete once it has both
MAX_DEPLOYS = 100
MAX_REPEATS = 2  # of one set of flipped bits: a deploy and its rollback. More is alternation
SETUP_BITS = TEMPLATE_BITS + len(PARTS) * HASH_BITS
_PART_MASKS = {
    name: ((1 << HASH_BITS) - 1) << (TEMPLATE_BITS + index * HASH_BITS)
    for index, name in enumerate(PARTS)
}
_PART_MASKS[PARTS[0]] |= (1 << TEMPLATE_BITS) - 1


class Deploy(Struct, frozen=True):
    time: float
    parts: tuple[str, ...]  # of `PARTS`
    digest: int  # of the flipped bits


class DeployTracker(Struct):
    """Bit masks are bytes, since MessagePack's integers have 64 bits."""

    deploys: tuple[Deploy, ...] = ()  # oldest first
    key_id: str = ""
    previous_setup: bytes = b""
    stable_set: bytes = b""  # the bits that were set when they were last constant
    stable_clear: bytes = b""
    window_start: float = 0
    window_calls: int = 0
    always_set: bytes = b""  # in this window
    ever_set: bytes = b""
    deviation: bytes = b""  # the bits that differ from their stable value since `deviation_start`
    deviation_start: float = 0

    def add_call(self, observation: Observation) -> None:
        if not observation.request or observation.turn_index:  # later turns repeat the variables
            return
        setup, time = observation.request.setup, observation.time
        if observation.key_id != self.key_id:  # sketches of two keys are not comparable
            self.key_id, self.window_calls = observation.key_id, 0
            self.stable_set = self.stable_clear = self.deviation = b""
        if not self.window_calls:
            self.window_start, self.always_set, self.ever_set = time, setup, setup
        if setup != self.previous_setup:
            self._add_setup(setup, time)
        self.window_calls += 1
        if self.window_calls >= WINDOW_CALLS and abs(time - self.window_start) >= WINDOW_SECONDS:
            self._close_window()

    def _add_setup(self, setup: bytes, time: float) -> None:
        self.previous_setup, bits = setup, _decode_mask(setup)
        self.always_set = _encode_mask(_decode_mask(self.always_set) & bits)
        self.ever_set = _encode_mask(_decode_mask(self.ever_set) | bits)
        deviation = _decode_mask(self.stable_set) & ~bits | _decode_mask(self.stable_clear) & bits
        if not (lasting := deviation & _decode_mask(self.deviation)):
            self.deviation_start = time
        self.deviation = _encode_mask(lasting or deviation)

    def _close_window(self) -> None:
        stable_set, stable_clear = _decode_mask(self.stable_set), _decode_mask(self.stable_clear)
        always_set = _decode_mask(self.always_set)
        never_set = ~_decode_mask(self.ever_set) & ((1 << SETUP_BITS) - 1)
        if flipped := stable_set & never_set | stable_clear & always_set:
            self._record_deploy(flipped)
        self.stable_set = _encode_mask(stable_set & ~never_set | always_set)
        self.stable_clear = _encode_mask(stable_clear & ~always_set | never_set)
        self.deviation = _encode_mask(_decode_mask(self.deviation) & ~flipped)
        self.window_calls = 0

    def _record_deploy(self, flipped: int) -> None:
        digest = xxh32_intdigest(_encode_mask(flipped))
        if sum(deploy.digest == digest for deploy in self.deploys) < MAX_REPEATS:
            parts = tuple(name for name, mask in _PART_MASKS.items() if flipped & mask)
            deploy = Deploy(min(self.deviation_start, self.window_start), parts, digest)
            self.deploys = (*self.deploys, deploy)[-MAX_DEPLOYS:]


def _decode_mask(mask: bytes) -> int:
    return int.from_bytes(mask, "little")


def _encode_mask(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")
