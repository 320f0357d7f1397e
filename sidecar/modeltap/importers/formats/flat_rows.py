"""Imports one call per record, from fields that are found by name or by `--column`."""

from modeltap.importers.importer import Calls, Importer, Record


class FlatRowImporter(Importer):
    """Matches every record, so that an unrecognised one gets an error naming a missing column."""

    name = "flat rows"
    signatures = ("",)
    is_fallback = True

    def parse_calls(self, record: Record) -> Calls:
        yield self.options.row_parser.parse_call(self.options.columns.extract_row(record))
