"""Access control for the admin port. The peer address is never trusted."""

import base64
import hmac
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from modeltap.util.addresses import is_local_host

PROBE_PATHS = ("/healthz", "/readyz")  # they expose no data
READ_ERROR = "this needs read_token, as a Bearer token or as the password of Basic authentication"
CHALLENGE = {"WWW-Authenticate": 'Basic realm="modeltap"'}


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None
    loopback: bool  # whether the admin port listens on loopback only
    read_token: str | None = None
    external_host: str | None = None  # of `external_url`, which a reverse proxy may send as Host

    def build_middleware(self) -> Middleware:
        """Return a middleware, so that the policy applies to every route, including new ones."""

        @web.middleware
        async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
            error = self._get_host_error(request)
            if request.method not in {"GET", "HEAD"} and not request.match_info.http_exception:
                error = error or self._get_write_error(request)
            if error:
                return web.json_response({"error": error}, status=403)
            if not self._is_read_allowed(request):
                return web.json_response({"error": READ_ERROR}, status=401, headers=CHALLENGE)
            return await handler(request)

        return check_access

    def _get_host_error(self, request: web.Request) -> str:
        """Block DNS rebinding, where a web page resolves its own host name to loopback."""
        host = _get_host(request)
        if not self.loopback or request.path in PROBE_PATHS:
            return ""
        if is_local_host(host) or host == self.external_host:
            return ""
        return "the admin port is on loopback, so the Host header must be localhost or an IP"

    def _is_read_allowed(self, request: web.Request) -> bool:
        if not self.read_token or request.path in PROBE_PATHS:
            return True
        credential = _get_credential(request)
        tokens = filter(None, [self.read_token, self.token])
        return any(hmac.compare_digest(credential, token.encode()) for token in tokens)

    def _get_write_error(self, request: web.Request) -> str:
        if self.token:
            authorization = request.headers.get("Authorization", "").encode(errors="replace")
            is_valid = hmac.compare_digest(authorization, f"Bearer {self.token}".encode())
            return (
                "" if is_valid else "this needs the admin token, as `Authorization: Bearer TOKEN`"
            )
        if not self.loopback:
            return "the admin port is not on loopback, so this needs admin_token to be set"
        if not is_local_host(_get_host(request)):
            return "the request came through external_url, so this needs admin_token to be set"
        # CSRF check: any web page can make a browser POST to loopback.
        origin = request.headers.get("Origin")
        if origin and origin != str(request.url.origin()):
            return "cross-origin requests are refused"
        return ""


def _get_host(request: web.Request) -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""


def _get_credential(request: web.Request) -> bytes:
    """Return the Bearer token, or the password of Basic authentication."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.encode(errors="replace")
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
