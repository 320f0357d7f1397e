"""Errors that the relay reports to the client in place of an upstream response."""


class MalformedUploadError(Exception):
    """A request body has invalid HTTP framing."""


class RequestRejectedError(Exception):
    """The relay rejects the request before sending anything upstream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
