"""The result as one self-contained HTML file, with no prompt or answer in it."""

from modeltap.replay import formatting
from modeltap.replay.progress import track_progress
from modeltap.replay.result import ReplayResult, count_answers
from modeltap.replay.timeline import Timeline
from modeltap.replay.trends import compute_trends
from modeltap.reporting import findings, plots

MAX_PLOTTED = 200  # findings; a plot takes about 6 kB


def render_report(result: ReplayResult, timeline: Timeline) -> str:
    entries = sorted(result.findings.values(), key=lambda entry: not entry.finding.pages)
    with track_progress(timeline.read_observations(), "Plotting", len(timeline)) as calls:
        plotted = [entry.finding for entry in entries[:MAX_PLOTTED]]
        trends = compute_trends(
            plotted, result.streams, (observation for _, _, observation in calls)
        )
    template = plots.build_template_environment(__package__).get_template("page.html")
    return template.render(
        style=plots.STYLE,
        result=result,
        entries=entries,
        trends=trends,
        report=findings,
        formatting=formatting,
        count_answers=count_answers,
    )
