"""User-facing errors."""


class InputError(Exception):
    """Invalid user input. The message is one line that names the cause."""


def check_format_version(source: object, version: object, supported_version: int) -> None:
    """Reject a newer `version`. Call this before parsing `source`, whose schema may differ."""
    if str(version).isdecimal() and float(str(version)) > supported_version:
        formats = f"format {version}; this one reads {supported_version}"
        raise InputError(f"{source} is from a newer modeltap ({formats}): upgrade")


class ConflictError(InputError):
    """The current state does not allow the operation."""
