"""The admin port: health, metrics, the API and the status page."""

from modeltap.extensions.admin.admin import AdminServer

__all__ = ["AdminServer"]
