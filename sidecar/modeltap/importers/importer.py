"""The interface that each log format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from modeltap.importers.columns import ColumnMapper, Row
from modeltap.importers.errors import BadRowError
from modeltap.importers.rows import RowParser
from modeltap.records import Call

type Record = Mapping[str, Any]
type Calls = Iterator[Call | BadRowError]


@dataclass(frozen=True)
class ImportOptions:
    columns: ColumnMapper = field(default_factory=ColumnMapper)
    row_parser: RowParser = field(default_factory=RowParser)


class Importer(ABC):
    """Converts decoded records of one format to calls, with no I/O and no feature extraction."""

    name: ClassVar[str]  # for the summary
    # A record has this format if it has every field of one signature. Names are space-separated.
    signatures: ClassVar[tuple[str, ...]]
    # It does not if it has a field for one of these columns, as a flat row would.
    excluded_columns: ClassVar[frozenset[str]] = frozenset()
    is_fallback: ClassVar[bool] = False  # tried after all other importers
    # True if its calls depend on earlier records. One instance then has to parse all records.
    is_sequential: bool = False

    def __init__(self, options: ImportOptions) -> None:
        self.options = options

    def matches_fields(self, field_names: set[str], columns: set[str]) -> bool:
        """`columns` are those that a flat row with `field_names` would have."""
        return self.excluded_columns.isdisjoint(columns) and any(
            field_names.issuperset(signature.split()) for signature in self.signatures
        )

    @abstractmethod
    def parse_calls(self, record: Record) -> Calls:
        """Yield the calls in `record`.

        Raise `BadRowError` for an invalid record, or yield it in place of one call of a batch.
        Raise `InputError` if the whole input is unusable, as with an ambiguous date.
        """

    def pop_state(self) -> Any:
        """Remove and return what a later record may need, once `is_sequential` has become true."""
        return None

    def merge_state(self, state: Any) -> None:  # noqa: B027 - most formats have no state
        """Add the result of `pop_state` from the instance that parsed the next records."""

    def convert_row(self, row: Row, record: Record) -> Call:
        """Convert `row`, which has the canonical column names and was built from `record`."""
        row = self.options.columns.apply_mappings({"prompt": None, "output": None} | row, record)
        return self.options.row_parser.parse_call(row)

    def try_convert_row(self, row: Row, record: Record) -> Call | BadRowError:
        """Like `convert_row`, for one call of a batch."""
        try:
            return self.convert_row(row, record)
        except BadRowError as error:
            return error
