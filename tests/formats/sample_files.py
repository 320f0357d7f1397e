"""Copying and reading the samples, without modeltap's code."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

SAMPLE_DIRECTORY = Path(__file__).with_name("samples")
DATABASE_PATHS = {
    "state": "modeltap.db",
    "guard": "guard.db",
    "archive": "archive.db",
    "board": "board.db",
    "observer": "observer/observer.db",
}


def copy_sample(format_name, directory, variant="1"):
    """Copy a sample to where modeltap expects it in `directory`, and return its path."""
    (source,) = SAMPLE_DIRECTORY.glob(f"{format_name}-{variant}.*")
    path, content = directory / DATABASE_PATHS.get(format_name, source.name), source.read_bytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
    return path


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement)]


def list_tables(path):
    rows = execute_sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return [row["name"] for row in rows]


def read_observation_sample():
    """Return the OTLP scope name and the encoded observation."""
    content = (SAMPLE_DIRECTORY / "observation-1.otlp").read_bytes()
    (resource_logs,) = ExportLogsServiceRequest.FromString(content).resource_logs
    (scope_logs,) = resource_logs.scope_logs
    return scope_logs.scope.name, scope_logs.log_records[0].body.bytes_value
