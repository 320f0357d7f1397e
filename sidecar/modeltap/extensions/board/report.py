"""An observer's report of one run, and its signed envelope.

An envelope is POSTed to `PATH`. The board responds with 202 and a `Receipt`, or with a `Refusal`.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple
from yarl import URL

from modeltap.records import Shape
from modeltap.util.json_depth import check_json_depth

VERSION = 1  # also increment it when the same response would yield another shape or sketch
PATH = "/v1/reports"
SIGNATURE_PREFIX = b"modeltap board report 1\n"  # domain separation from other signed data

HOUR, DAY = 3600, 86400
MAX_BYTES = 256 * 1024
MAX_CASES = 100
MAX_SKETCH_BYTES = 2048
MAX_COUNT = 10**9
MAX_RESOLVED = 8
MAX_STATISTICS = 32
MAX_AGE_SECONDS = 14 * DAY  # maximum age of a report on arrival

type Cause = Literal[
    "rate_limited",
    "overloaded",
    "server_error",
    "timeout",
    "unreachable",
    "disconnected",
    "unreadable",
    "not_found",
    "redirected",
    "bad_request",
    "unauthorized",
    "no_credit",
    "spending_cap",
    "abandoned",  # not attempted: too many previous calls failed
    "interrupted",  # not attempted: the observer was stopped
    "other",
]
CAUSES: tuple[Cause, ...] = get_args(Cause.__value__)

type Source = Literal["public", "private"]
type Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
type Time = Annotated[float, Meta(ge=0, le=1e11)]  # seconds since 1970
type Number = Annotated[float, Meta(ge=-1e12, le=1e12)]
type Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][\w.:/@+-]{0,127}\Z")]
type Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8,64}\Z")]


class Reading(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The features and hashes of one response to the public suite."""

    case: Name
    digest: Hash  # hash of the response text
    passed: bool  # result of the case's checks
    shape: Shape
    sketch: Annotated[bytes, Meta(max_length=MAX_SKETCH_BYTES)]


class Statistic(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A differentially private mean, over the completed calls, of numbers from `low` to `high`."""

    name: Name
    value: Number  # includes noise, so it may be outside [low, high]
    noise: Annotated[float, Meta(gt=0, le=1e12)]  # the standard deviation
    low: Number = 0
    high: Number = 1


class Report(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A feed is one key's reports on one provider, model, source and suite."""

    # The normalised URL; other boards reject the report.
    board: Annotated[str, Meta(max_length=300)]
    started: Time  # the report's effective time, unique within its feed
    finished: Time
    cadence: Annotated[float, Meta(ge=0.001, le=7 * DAY)]  # seconds from one run to the next
    provider: Name  # such as "openai"
    model: Name  # as requested
    resolved: Annotated[tuple[Name, ...], Meta(max_length=MAX_RESOLVED)] = ()
    source: Source = "public"
    suite_version: Name
    suite_hash: Hash  # a new hash starts a new baseline
    scheduled: Count
    attempted: Count
    completed: Count
    failures: dict[Cause, Count] = {}  # all scheduled calls that did not complete, attempted or not
    # The public suite has a reading for each completed call. A private one has only statistics.
    readings: Annotated[tuple[Reading, ...], Meta(max_length=MAX_CASES)] = ()
    statistics: Annotated[tuple[Statistic, ...], Meta(max_length=MAX_STATISTICS)] = ()


class Versioned(Struct, frozen=True, kw_only=True):
    """The only field that a document of a newer version is guaranteed to have."""

    version: int


class Envelope(Versioned, frozen=True, kw_only=True):
    key: str = ""  # the public key, in hexadecimal
    signature: str = ""  # of SIGNATURE_PREFIX + the raw report bytes, in hexadecimal
    report: Raw


type Reason = Literal[
    "malformed",
    "unsigned",
    "bad_signature",
    "unknown_observer",
    "wrong_board",
    "replayed",  # already stored
    "oversized",
    "future_dated",
    "too_old",
    "too_new",  # unsupported format version: retry after the board is upgraded
    "too_frequent",  # the run started too soon after another; not retryable
    "inconsistent",
    "too_many_feeds",
    "busy",  # retryable
]
HTTP_STATUSES: Mapping[Reason, int] = {
    "malformed": 400,
    "unsigned": 401,
    "bad_signature": 401,
    "unknown_observer": 403,
    "wrong_board": 421,
    "replayed": 409,
    "oversized": 413,
    "future_dated": 422,
    "too_old": 422,
    "too_new": 422,
    "too_frequent": 429,
    "inconsistent": 422,
    "too_many_feeds": 422,
    "busy": 503,
}


class Receipt(Struct, frozen=True):
    observer: str  # the sender's pseudonym for this model, by which it identifies its own feeds


class Refusal(Struct, frozen=True):
    reason: Reason
    message: str


class RefusedError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def build_oversized_error() -> RefusedError:
    return RefusedError("oversized", f"a report has at most {MAX_BYTES:,} bytes")


def normalize_address(url: str) -> str:
    """Return the canonical form of a board's URL.

    >>> normalize_address("HTTPS://Board.example:443/")
    'https://board.example'
    """
    parsed = URL(url.strip())
    return f"{parsed.scheme}://{parsed.host_port_subcomponent}{parsed.raw_path}".rstrip("/")


def format_public_key(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def sign_report(report: Report, key: Ed25519PrivateKey) -> bytes:
    """Return the encoded envelope, which is the request body."""
    payload = msgspec.json.encode(report)
    signature = key.sign(SIGNATURE_PREFIX + payload).hex()
    envelope = Envelope(
        version=VERSION, key=format_public_key(key), signature=signature, report=Raw(payload)
    )
    return msgspec.json.encode(envelope)


def verify_envelope(body: bytes) -> tuple[str, Report]:
    """Return the signing key and the validated report, or raise `RefusedError`."""
    if len(body) > MAX_BYTES:
        raise build_oversized_error()
    try:
        version = msgspec.json.decode(check_json_depth(body), type=Versioned).version
        if version != VERSION:
            reason: Reason = "too_new" if version > VERSION else "malformed"
            raise RefusedError(reason, f"this board reads reports of version {VERSION}")
        envelope = msgspec.json.decode(body, type=Envelope)
        key = _verify_signature(envelope)
        report = msgspec.json.decode(envelope.report, type=Report)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise RefusedError("malformed", f"invalid report: {str(error)[:200]}") from None
    if constraint := _find_violated_constraint(report):
        raise RefusedError("inconsistent", constraint)
    return key, report


def _verify_signature(envelope: Envelope) -> str:
    if not envelope.key or not envelope.signature:
        raise RefusedError("unsigned", "a report needs a key and a signature")
    try:
        key = bytes.fromhex(envelope.key)
        Ed25519PublicKey.from_public_bytes(key).verify(
            bytes.fromhex(envelope.signature), SIGNATURE_PREFIX + bytes(envelope.report)
        )
    except InvalidSignature, ValueError:
        raise RefusedError(
            "bad_signature", "the signature does not match the key and report"
        ) from None
    return key.hex()


def _find_violated_constraint(report: Report) -> str | None:
    readings, statistics, is_public = report.readings, report.statistics, report.source == "public"
    constraints = {
        "finished must not precede started": report.started <= report.finished,
        "completed <= attempted <= scheduled must hold": (
            report.completed <= report.attempted <= report.scheduled
        ),
        "failures + completed must equal scheduled": (
            report.completed + sum(report.failures.values()) == report.scheduled
        ),
        f"the public suite has 1 to {MAX_CASES} cases, a reading for each completed one, "
        "and no statistics": not is_public
        or (
            0 < report.scheduled <= MAX_CASES
            and len({r.case for r in readings}) == len(readings) == report.completed
            and not statistics
        ),
        "readings require source=public": is_public or not readings,
        "shape values must be valid counts, and sketch lengths even": all(
            len(r.sketch) % 2 == 0 and all(0 <= n <= MAX_COUNT for n in astuple(r.shape))
            for r in readings
        ),
        "statistics must have unique names and low < high": (
            len({s.name for s in statistics if s.low < s.high}) == len(statistics)
        ),
    }
    return next(
        (constraint for constraint, is_satisfied in constraints.items() if not is_satisfied), None
    )
