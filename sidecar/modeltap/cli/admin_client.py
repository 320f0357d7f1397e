"""HTTP client of the admin API, for the commands that use a running modeltap."""

import getpass
import urllib.error
import urllib.request
from datetime import date
from http.client import HTTPException
from typing import Any
from urllib.parse import quote

import msgspec
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.dialects.values import sanitize_identifier
from modeltap.extensions.pins import Pin
from modeltap.records.errors import InputError
from modeltap.records.incident import MAX_ACTOR_CHARS
from modeltap.util.addresses import parse_base_url
from modeltap.util.json_depth import check_json_depth
from modeltap.util.text import escape_unprintable


class FindingSummary(msgspec.Struct):
    """The fields of an /api/findings entry that the commands print."""

    id: str
    kind: str
    cause: str
    pages: bool
    incident: str
    status: str
    service: str
    route: str
    summary: str
    document: dict[str, Any] = {}  # the whole entry

    def __str__(self) -> str:
        attributes = {"service": self.service, "route": self.route, "incident": self.incident}
        tags = ", ".join(
            [self.cause, *(f"{tag} {name}" for tag, name in attributes.items() if name)]
        )
        return escape_unprintable(f"{self.kind} finding {self.id} ({tags}): {self.summary}")


class _IncidentFindings(msgspec.Struct):
    findings: list[FindingSummary]


class _PinEntry(msgspec.Struct):
    alias: str
    snapshot: str
    retires: date | None
    upstream: str


class _ErrorResponse(msgspec.Struct):
    error: str


class AdminClient:
    def __init__(self, url: str | None, settings: Settings) -> None:
        local_url = URL.build(scheme="http", host=settings.admin_host, port=settings.admin_port)
        self._url = parse_base_url(url, "--url") if url else local_url
        self._token = settings.admin_token or settings.read_token

    def list_open_findings(self) -> list[FindingSummary]:
        documents = self._send_request("list the findings", "GET", "findings", list[dict[str, Any]])
        findings = [self._convert_finding(document) for document in documents]
        return [finding for finding in findings if finding.status == "open"]

    def list_incident_findings(self, incident: str) -> list[FindingSummary]:
        return [f for f in self.list_open_findings() if incident and f.incident == incident]

    def get_incident[T](self, incident: str, response_type: type[T]) -> T:
        path = f"incidents/{_quote_segment(incident)}"
        return self._send_request(f"read incident {incident}", "GET", path, response_type)

    def list_accepted_finding_ids(self, incident: str) -> list[str]:
        findings = self.get_incident(incident, _IncidentFindings).findings
        if not (ids := [finding.id for finding in findings if finding.status == "accepted"]):
            raise InputError(f"incident {incident} has no accepted finding")
        return ids

    def accept_finding(self, finding_id: str) -> FindingSummary:
        path = f"findings/{_quote_segment(finding_id)}/accept"
        return self._send_request(f"accept {finding_id}", "POST", path, FindingSummary)

    def undo_accept(self, finding_id: str) -> FindingSummary:
        path = f"findings/{_quote_segment(finding_id)}/undo-accept"
        return self._send_request(f"undo the accept of {finding_id}", "POST", path, FindingSummary)

    def list_pins(self) -> dict[str, Pin]:
        entries = self._send_request("list the pins", "GET", "pins", list[_PinEntry])
        return {e.alias: Pin(e.snapshot, e.retires, e.upstream) for e in entries}

    def write_pin(self, alias: str, pin: Pin | None) -> None:
        """Set the pin of `alias`, or remove it if `pin` is None."""
        if pin:
            fields = {"alias": alias, **msgspec.structs.asdict(pin)}
            self._send_request(f"pin {alias}", "POST", "pins", list[_PinEntry], **fields)
        else:
            path = f"pins/{_quote_segment(alias)}"
            self._send_request(f"remove the pin of {alias}", "DELETE", path, list[_PinEntry])

    def _convert_finding(self, document: dict[str, Any]) -> FindingSummary:
        try:
            return msgspec.convert(document | {"document": document}, FindingSummary)
        except msgspec.ValidationError:
            raise self._build_protocol_error() from None

    def _build_protocol_error(self) -> InputError:
        return InputError(f"the server at {self._url} is not a modeltap admin port")

    def _send_request[T](
        self, operation: str, method: str, path: str, response_type: type[T], **fields: object
    ) -> T:
        request = urllib.request.Request(f"{self._url / 'api'}/{path}", method=method)
        if method != "GET":
            request.data = msgspec.json.encode({"actor": _get_user_name(), **fields})
            request.add_header("Content-Type", "application/json")
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=30) as response:
                return msgspec.json.decode(check_json_depth(response.read()), type=response_type)
        except urllib.error.HTTPError as error:
            try:
                reason = msgspec.json.decode(
                    check_json_depth(error.read()), type=_ErrorResponse
                ).error
            except msgspec.DecodeError:
                reason = f"{self._url} returned status {error.code}"
            raise InputError(escape_unprintable(f"cannot {operation}: {reason}")) from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise InputError(f"cannot connect to modeltap at {self._url}: {cause}") from None
        except HTTPException, msgspec.DecodeError:
            raise self._build_protocol_error() from None


def _quote_segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _get_user_name() -> str:
    try:
        return sanitize_identifier(getpass.getuser(), MAX_ACTOR_CHARS)
    except OSError:  # a container's user ID may have no name
        return ""
