"""The HTTP POST that notifiers share."""

import ssl
from collections.abc import Mapping

import aiohttp
from yarl import URL

from modeltap.notifiers.base import DeliveryError

TIMEOUT_SECONDS = 10


async def post_json(
    url: URL, body: bytes, ssl_context: ssl.SSLContext, headers: Mapping[str, str] | None = None
) -> None:
    """Raise DeliveryError unless the status is 2xx. Redirects are not followed."""
    headers = {"content-type": "application/json", "user-agent": "modeltap", **(headers or {})}
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session,
            session.post(url, data=body, allow_redirects=False, ssl=ssl_context) as response,
        ):
            if not 200 <= response.status < 300:
                raise DeliveryError.from_response(response.status, response.headers)
    except TimeoutError:
        raise DeliveryError(f"no response within {TIMEOUT_SECONDS:g} seconds") from None
    except aiohttp.ClientError as error:
        raise DeliveryError(f"connection failed ({type(error).__name__})") from None
