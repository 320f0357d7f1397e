"""One (suite, model) feed: converts a run to the signed report that is published."""

from dataclasses import dataclass

from msgspec.structs import asdict, replace

from modeltap.evals.records import Run
from modeltap.evals.runner.header import compute_digest
from modeltap.evals.suite import Suite
from modeltap.extensions.board.exact import build_public_report
from modeltap.extensions.board.observer import names, public
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.extensions.board.report import MAX_RESOLVED, Report, sign_report
from modeltap.records.errors import InputError
lazy from modeltap.extensions.board.observer.privacy import PrivacyMechanism

RELEASE_INTERVAL_SECONDS = 600  # or a quarter of the cadence, if that is less


@dataclass(frozen=True, kw_only=True)
class ObserverFeed:
    board: str
    name: names.PublicName
    suite: Suite
    cadence: float
    mechanism: PrivacyMechanism | None = None  # if the suite is private

    @property
    def id(self) -> str:
        """A local identifier, never sent to the board."""
        suite = self.suite
        request_fields = [suite.endpoint, suite.model, suite.cases]
        return compute_digest([self.board, self.name, bool(self.mechanism), *request_fields])[:16]

    def check_budget(self, state: ObserverState) -> None:
        """Raise InputError if the privacy budget cannot cover a run. Call it before running."""
        if (
            self.mechanism
            and state.get_spent_budget() + self.mechanism.cost > self.mechanism.budget
        ):
            raise _build_budget_error()

    def build_envelope(self, run: Run, state: ObserverState) -> bytes:
        """Sign the report. For a private suite, each call spends budget and draws new noise."""
        if self.mechanism:
            return sign_report(
                self._build_private_report(run, state, self.mechanism), state.get_key()
            )
        return sign_report(self._build_public_report(run, state.get_secret()), state.get_key())

    def compute_release_time(self, started: float, now: float) -> float:
        """Round a private report's delay up, so that its arrival time hides the suite's size."""
        step = min(RELEASE_INTERVAL_SECONDS, self.cadence / 4)
        return now + (started - now) % step if self.mechanism else 0

    def _build_public_report(self, run: Run, secret: bytes) -> Report:
        report = build_public_report(
            run,
            board=self.board,
            provider=self.name.provider,
            cadence=self.cadence,
            suite_version=public.VERSION,
        )
        ids = run.header.resolved_models[:MAX_RESOLVED]
        resolved = tuple(
            names.redact_model_id(model_id, self.name, secret)[:128] for model_id in ids
        )
        # An endpoint change is local, so it must start a new baseline and not count as a vote.
        suite_hash = public.HASH[:32] + names.compute_keyed_hash(self.id, secret)
        return replace(report, model=self.name.model, resolved=resolved, suite_hash=suite_hash)

    def _build_private_report(
        self, run: Run, state: ObserverState, mechanism: PrivacyMechanism
    ) -> Report:
        if not state.charge_budget(mechanism.cost, mechanism.budget):
            raise _build_budget_error()
        return Report(
            board=self.board,
            started=run.header.started,
            finished=run.header.started,  # the duration would reveal the suite's size
            cadence=self.cadence,
            provider=self.name.provider,
            model=self.name.model,
            source="private",
            suite_version="private",
            suite_hash=names.compute_keyed_hash(self.id, state.get_secret()),
            **asdict(mechanism.release_run(run)),
        )


def _build_budget_error() -> InputError:
    return InputError(
        "the privacy budget is spent, so no more private reports can be published. "
        "A higher --epsilon allows more reports, with weaker privacy"
    )
