import sys

from modeltap.importers import ImporterRegistry, ImportOptions, formats
from modeltap.importers.errors import BadRowError
from tests.replay.logs import START, build_row

NEW_FORMAT = """
from modeltap.importers import Importer

class TicketImporter(Importer):
    name = "tickets"
    signatures = ("tickets",)

    def parse_calls(self, record):
        return (self.convert_row(row, record) for row in record["tickets"])
"""


def test_new_format_file_is_discovered_and_precedes_the_fallback(tmp_path, monkeypatch):
    (tmp_path / "tickets.py").write_text(NEW_FORMAT)
    (tmp_path / "_shared.py").write_text("raise AssertionError('must not be imported')")
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    registry = ImporterRegistry(ImportOptions())
    del sys.modules[f"{formats.__name__}.tickets"], formats.tickets

    call, error = registry.parse_calls({"tickets": [build_row(), {}]})
    assert isinstance(error, BadRowError)
    assert (call.time, call.answer.text) == (START, "Hello.")


def test_unrecognised_record_yields_missing_column_error():
    (error,) = ImporterRegistry(ImportOptions()).parse_calls({"level": "info"})
    assert str(error).startswith("time is missing")


def test_flat_row_sets_service_environment_and_trace_id():
    record = build_row(service_name="shop", env="prod", trace_id="ab")
    (call,) = ImporterRegistry(ImportOptions()).parse_calls(record)
    assert (call.service, call.environment, call.trace_id) == ("shop", "prod", "ab")
