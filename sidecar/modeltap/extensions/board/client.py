"""The HTTP client for a board, which may be unavailable, slow or malicious."""

from pathlib import Path

import aiohttp

from modeltap.util.tls import create_client_context

TIMEOUT_SECONDS = 30  # total per request, so that a slow response also times out


class BoardError(Exception):
    """Its message is safe to log."""


class BoardClient:
    """Redirects, cookies and decompression are disabled."""

    def __init__(self, board: str, ca_file: Path | None = None) -> None:
        self.board = board
        self._ssl_context = create_client_context(ca_file)

    async def send_request(
        self, path: str, max_bytes: int, body: bytes | None = None
    ) -> tuple[int, bytes]:
        """Send a GET, or a POST of `body`. Return the status and the response body."""
        session = aiohttp.ClientSession(
            headers={"accept-encoding": "identity"},
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            auto_decompress=False,
            trust_env=True,
        )
        request = session.request(
            "POST" if body else "GET",
            self.board + path,
            data=body,
            headers={"content-type": "application/json"} if body else None,
            allow_redirects=False,
            ssl=self._ssl_context,
        )
        content = bytearray()
        try:
            async with session, request as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        raise BoardError(f"its response is larger than {max_bytes:,} bytes")
                return response.status, bytes(content)
        except TimeoutError:
            raise BoardError(f"it did not respond within {TIMEOUT_SECONDS:g} seconds") from None
        except aiohttp.ClientError as error:
            raise BoardError(f"it cannot be reached ({type(error).__name__})") from None
