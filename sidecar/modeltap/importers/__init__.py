"""Log formats: from a decoded record to calls.

Each format is one file in `formats`. It maps a record to a `spans.Span`, or to a row of canonical
`columns`. `rows` converts either to a call, and passes its content through `bodies` to a dialect.
"""

from modeltap.importers.importer import Importer, ImportOptions
from modeltap.importers.registry import ImporterRegistry

__all__ = ["ImportOptions", "Importer", "ImporterRegistry"]
