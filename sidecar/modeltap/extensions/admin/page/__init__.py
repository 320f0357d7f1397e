"""The status page. Import it only where there is a monitor: its plots import the detectors."""

from modeltap.extensions.admin.page.page import StatusPage
from modeltap.extensions.admin.page.view import PageView

__all__ = ["PageView", "StatusPage"]
