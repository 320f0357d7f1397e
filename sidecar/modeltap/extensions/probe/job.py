"""The subprocess that runs a round."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from modeltap.evals.jobs import serve_job
from modeltap.evals.probe.archive import ProbeArchive
from modeltap.evals.probe.rounds import run_round
from modeltap.extensions.probe.job_messages import JobReport, JobRequest


def execute_job(request: JobRequest) -> JobReport:
    target = request.suite
    with ProbeArchive(Path(request.archive), target.endpoint, target.model) as archive:
        result = asyncio.run(run_round(target, archive, reset_baseline=request.reset_baseline))
    return JobReport(result=replace(result, samples={}))


if __name__ == "__main__":
    serve_job(execute_job, JobRequest, JobReport)
