"""The public page. It has no script or external resource, and shows only public data."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files

from modeltap.extensions.board.evaluator import ReportEvaluator
from modeltap.extensions.board.page import history
from modeltap.extensions.board.status import BoardStatus, Model
from modeltap.reporting import plots
from modeltap.reporting.plots.drawing import format_short_duration
from modeltap.util.text import format_count

STYLE = plots.STYLE + files(__package__).joinpath("page.css").read_text("utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_DIGEST}'; base-uri 'none'; form-action 'none'"
    )
}

_templates = plots.build_template_environment(__package__)
_templates.globals.update(
    style=STYLE, counted=format_count, duration=format_short_duration, history=history
)
_templates.filters.update(
    timestamp=lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}",
    number="{:,}".format,
)


def render_overview(board_status: BoardStatus) -> bytes:
    return _templates.get_template("overview.html").render(board_status=board_status).encode()


def render_model_page(board_status: BoardStatus, model: Model, evaluator: ReportEvaluator) -> bytes:
    alerts = evaluator.db.list_alerts(model.provider, model.model)
    history_plots = history.build_plots(evaluator, model, alerts, board_status.time)
    template = _templates.get_template("model.html")
    return template.render(
        board_status=board_status, model=model, alerts=alerts, history_plots=history_plots
    ).encode()
