"""The detectors of one stream, and of one route."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from typing import Any, ClassVar, Self, cast

from msgspec import Struct, defstruct, field, structs

from modeltap.detectors.base import Detector
from modeltap.detectors.conversations import ConversationTracker
from modeltap.detectors.identity import Rerouting, ResponseModel
from modeltap.detectors.pinning import Pinning
from modeltap.detectors.registry import DETECTORS
from modeltap.detectors.sampling import SamplingCheck
from modeltap.detectors.service import ErrorRate
from modeltap.detectors.shape import ShapeDetector
from modeltap.detectors.shape.detector import LEARNING_CALLS
from modeltap.dialects.codes import METADATA_ONLY_CODES
from modeltap.features.extractor import is_embedding
from modeltap.pipeline.monitor import coverage
from modeltap.pipeline.monitor.history import History
from modeltap.pipeline.monitor.stream_status import StreamStatus
from modeltap.records import Change, Finding, Kind, Observation, Outcome, StreamKey
from modeltap.records.errors import ConflictError
from modeltap.records.observation import Source

MIN_STALE_SECONDS = 600
GAP_HALF_LIFE = 14 * 86400  # so that a stream's expected gap allows for its weekends
MAX_EXCLUSION_REASONS = 20  # further ones count as "other"
PINNED_PREFIX = "pinned_"

type NamedVerdict = tuple[str, Change | Outcome]  # with its detector's name


class DetectorSet(Struct, tag=True):
    """The stored subclasses add one field for each entry of `detector_types`."""

    detector_types: ClassVar[dict[str, type[Detector]]]

    key: StreamKey
    open: dict[str, str] = {}  # the ID of each detector's open finding
    state_versions: dict[str, int] = {}  # by detector; 1 if absent

    def update_detectors(
        self, observation: Observation, alarm_rate: float
    ) -> Iterable[NamedVerdict]:
        raise NotImplementedError

    def get_detector(self, name: str) -> Detector:
        return cast("Detector", getattr(self, name))

    def get_kind(self, name: str) -> Kind:
        return self.get_detector(name).spec.kind

    def reset_baseline(self, name: str) -> None:
        self.get_detector(name).reset_baseline()

    def count_episode_calls(self, name: str) -> int | None:
        """Return the number of calls since this detector's change began, or None if unknown."""
        return None

    def restore_finding(self, finding_id: str, previous: Self) -> None:
        """Copy from `previous` the state of the detectors that held `finding_id` open."""
        names = [name for name, owned in previous.open.items() if owned == finding_id]
        for name in self.open.keys() & names:
            raise ConflictError(f"the stream has changed again: finding {self.open[name]} is open")
        for name in names:
            self._restore_detector(name, previous)
            self.open[name] = finding_id

    def accept_finding(self, finding_id: str, finding: Finding | None) -> None:
        for name in [name for name, open_id in self.open.items() if open_id == finding_id]:
            self.reset_baseline(name)
            del self.open[name]

    def get_mitigation(self, name: str) -> str:
        """Return the snapshot that shields users from this detector's finding, or ""."""
        return ""

    def _run_detectors(
        self, names: tuple[str, ...], observation: Observation, alarm_rate: float
    ) -> list[NamedVerdict]:
        verdicts = []
        for name, alarm_share, can_exclude in _select_detectors(
            names, bool(observation.error), is_embedding(observation)
        ):
            detector: Detector = getattr(self, name)
            if can_exclude and (reason := detector.get_exclusion_reason(observation)):
                self._count_exclusion(reason)
                continue
            for verdict in detector.update_state(observation, alarm_rate * alarm_share):
                verdicts.append((name, verdict))
        return verdicts

    def _count_exclusion(self, reason: str) -> None:
        pass

    def _restore_detector(self, name: str, previous: Self) -> None:
        setattr(self, name, previous.get_detector(name))


class Route(DetectorSet):
    """Its key has no model."""

    def update_detectors(
        self, observation: Observation, alarm_rate: float
    ) -> Iterable[NamedVerdict]:
        return self._run_detectors(_ROUTE_DETECTORS, observation, alarm_rate)


class TrackedStream(DetectorSet):
    """A stream, whether or not its detectors are in memory."""

    calls: int = 0
    first_seen: float = 0
    last_seen: float = 0
    longest_gap: float = 0

    @property
    def stale_after(self) -> float:
        return self.last_seen + max(MIN_STALE_SECONDS, 2 * self.longest_gap)

    @property
    def backlog_length(self) -> int:
        """The number of calls that the detectors have yet to receive."""
        return 0

    def count_call(self, now: float) -> None:
        if not self.calls:
            self.first_seen = self.last_seen = now
        gap = max(now - self.last_seen, 0)
        self.longest_gap = max(gap, self.longest_gap * 0.5 ** (gap / GAP_HALF_LIFE))
        self.last_seen = max(self.last_seen, now)
        self.calls += 1

    def get_history(self) -> History:
        raise NotImplementedError

    def get_status(self, now: float) -> StreamStatus:
        raise NotImplementedError


class Stream(TrackedStream):
    pinning: Pinning = field(default_factory=Pinning)
    conversations: ConversationTracker = field(default_factory=ConversationTracker)
    has_text: bool = False  # with embeddings alone, there is no shape to learn
    source: Source = ""  # of the latest call
    calls_without_content: int = 0  # since the latest call with content
    sampling: SamplingCheck = field(default_factory=SamplingCheck)
    left_out: dict[str, int] = {}
    history: History = field(default_factory=History)

    def update_detectors(
        self, observation: Observation, alarm_rate: float
    ) -> Iterable[NamedVerdict]:
        self.count_call(observation.time)
        self._track_source(observation)
        observation = self.conversations.label_observation(observation)
        for name, verdict in self._route_observation(observation, alarm_rate):
            if isinstance(verdict, Change):
                self.history.open_episode(name, verdict.began)
            else:
                self.history.close_episode(name)
            yield name, verdict
        self.history.add(observation)

    def get_shape_detector(self, *, pinned: bool = False) -> ShapeDetector:
        name = PINNED_PREFIX * pinned + ShapeDetector.spec.name
        return cast("ShapeDetector", self.get_detector(name))

    def reset_baseline(self, name: str) -> None:
        super().reset_baseline(name)
        self.history.close_episode(name)

    def accept_finding(self, finding_id: str, finding: Finding | None) -> None:
        """The detectors that had yet to join a shared finding must not report its change again."""
        if finding and finding.pages and not finding.of_snapshot:
            for name in _ALIAS_DETECTORS:
                detector = self.get_detector(name)
                is_sibling = detector.spec.shares_finding and detector.spec.kind == finding.kind
                if is_sibling and name not in self.open:
                    detector.discard_history(finding.change.began)
        super().accept_finding(finding_id, finding)

    def get_mitigation(self, name: str) -> str:
        is_mitigated = self.get_detector(name).spec.mitigated_by_pin and name in _ALIAS_DETECTORS
        if not (is_mitigated and (snapshot := self.pinning.effective_snapshot)):
            return ""
        # A pin to the model that the alias now resolves to changes nothing for users.
        alias = cast("ResponseModel", self.get_detector(ResponseModel.spec.name))
        pinned_ids = {snapshot, self.pinning.response_model} - {self.key.model}
        return "" if any(map(alias.is_current_model, pinned_ids)) else snapshot

    def count_episode_calls(self, name: str) -> int | None:
        if not (episode := self.history.episodes.get(name)):
            return None
        # The current call enters the history after its verdicts.
        return sum(after.calls for after in episode.after) + len(self.history.pending) + 1

    def get_history(self) -> History:
        return self.history

    def get_status(self, now: float) -> StreamStatus:
        pinned_to = self.pinning.effective_snapshot
        shape = self.get_shape_detector(pinned=bool(pinned_to))
        watching = shape.watching or not self.has_text
        rerouting = cast("Rerouting", self.get_detector(Rerouting.spec.name))
        max_count = coverage.MAX_CALLS_WITHOUT_CONTENT if self.has_text else 0
        lacks_content = self.calls_without_content > max_count
        return StreamStatus(
            stream=self.key,
            state="stale" if now > self.stale_after else "watching" if watching else "learning",
            response_model=self.pinning.response_model if pinned_to else rerouting.latest_model_id,
            pinned_to=pinned_to,
            calls=self.calls,
            left_out=self.left_out.copy(),
            first_seen=self.first_seen,
            last_seen=self.last_seen,
            learned=(shape.call_count, LEARNING_CALLS),
            history_state=copy(self.history),
            missing_detectors=coverage.CONTENT_DETECTORS if lacks_content else (),
            content_setting=coverage.CONTENT_SETTINGS.get(self.source, "") if lacks_content else "",
        )

    def _route_observation(
        self, observation: Observation, alarm_rate: float
    ) -> Iterator[NamedVerdict]:
        if not observation.error and (observation.pinned_to or self.pinning.snapshot):
            yield from self._update_pin(observation)
        self.has_text |= observation.reply is not None and not is_embedding(observation)
        names = _PINNED_CALL_DETECTORS if observation.pinned_to else _ALIAS_DETECTORS
        for name, verdict in self._run_detectors(names, observation, alarm_rate):
            if isinstance(verdict, Change) and name not in self.open:
                yield from self._check_new_change(name, verdict)
            else:
                yield name, verdict

    def _check_new_change(self, name: str, change: Change) -> Iterator[NamedVerdict]:
        detector = self.get_detector(name)
        if self._is_explained_by_sampling(detector, change):
            detector.reset_baseline()
            if detector.spec.kind != "service":  # a change of model could coincide with it
                what = f"{change.what}, which a change in the sampling of spans can explain"
                yield name, structs.replace(change, cause="unclear", what=what)
                yield name, "learned"
            return
        if change.cause != "provider" or not detector.spec.checked_against_requests:
            yield name, change
            return
        shape = self.get_shape_detector(pinned=name.startswith(PINNED_PREFIX))
        yield name, (change := shape.check_against_requests(change, detector.spec))
        if change.cause != "provider":
            detector.reset_baseline()
            yield name, "learned"

    def _is_explained_by_sampling(self, detector: Detector, change: Change) -> bool:
        spec = detector.spec
        return spec.kind not in ("model_id", "fingerprint") and self.sampling.explains_change(
            change.began, in_errors=spec is ErrorRate.spec
        )

    def _track_source(self, observation: Observation) -> None:
        self.source = observation.source
        if observation.source not in ("", "litellm"):  # only spans are sampled
            self.sampling.add_call(observation)
        if observation.reply:
            self.calls_without_content = 0
        elif observation.unread in METADATA_ONLY_CODES:
            self.calls_without_content += 1

    def _update_pin(self, observation: Observation) -> Iterator[NamedVerdict]:
        snapshot = self.pinning.snapshot
        for verdict in self.pinning.update_state(observation, 0):
            yield "pinning", verdict
        if snapshot and snapshot != self.pinning.snapshot:
            for name, detector_type in _SNAPSHOT_TYPES.items():
                setattr(self, name, detector_type())
                yield name, "expired"

    def _count_exclusion(self, reason: str) -> None:
        if reason not in self.left_out and len(self.left_out) >= MAX_EXCLUSION_REASONS:
            reason = "other"
        self.left_out[reason] = self.left_out.get(reason, 0) + 1

    def _restore_detector(self, name: str, previous: Self) -> None:
        if name.startswith(PINNED_PREFIX) and previous.pinning.snapshot != self.pinning.snapshot:
            raise ConflictError(f"the stream is no longer pinned to {previous.pinning.snapshot}")
        super()._restore_detector(name, previous)
        if episode := previous.history.episodes.get(name):
            self.history.episodes = self.history.episodes | {name: episode}


@cache
def _select_detectors(
    names: tuple[str, ...], is_failed: bool, has_no_text: bool
) -> list[tuple[str, float, bool]]:
    """Return each detector that reads such a call, its alarm share, and whether it can exclude."""
    types = _ROUTE_TYPES | _ALIAS_TYPES | _SNAPSHOT_TYPES
    return [
        (name, spec.alarm_share, cls.get_exclusion_reason is not Detector.get_exclusion_reason)
        for name in names
        if (spec := (cls := types[name]).spec).reads_errors or not is_failed
        if spec.reads_embeddings or not has_no_text
    ]


def _add_detector_fields[T: DetectorSet](
    base: type[T], types: dict[str, type[Detector]]
) -> type[T]:
    """The class name is stored, as a tag and in the snapshot's key."""
    versions = {name: cls.spec.state_version for name, cls in types.items()}
    fields: list[tuple[str, Any, Any]] = [
        (name, cls, field(default_factory=cls)) for name, cls in types.items()
    ]
    fields.append(("state_versions", dict[str, int], field(default_factory=versions.copy)))
    namespace = {"detector_types": types}
    return cast("type[T]", defstruct(base.__name__, fields, bases=(base,), namespace=namespace))


_ROUTE_TYPES = {cls.spec.name: cls for cls in DETECTORS if cls.spec.scope == "route"}
_ALIAS_TYPES = {cls.spec.name: cls for cls in DETECTORS if cls.spec.scope == "stream"}
_SNAPSHOT_TYPES = {
    PINNED_PREFIX + name: cls
    for name, cls in _ALIAS_TYPES.items()
    if cls.spec.pinned_calls == "separate"
}
_ROUTE_DETECTORS, _ALIAS_DETECTORS = tuple(_ROUTE_TYPES), tuple(_ALIAS_TYPES)
_PINNED_CALL_DETECTORS = tuple(
    PINNED_PREFIX * (cls.spec.pinned_calls == "separate") + name
    for name, cls in _ALIAS_TYPES.items()
    if cls.spec.pinned_calls != "skip"
)

StoredRoute = _add_detector_fields(Route, _ROUTE_TYPES)
StoredStream = _add_detector_fields(Stream, _ALIAS_TYPES | _SNAPSHOT_TYPES)
