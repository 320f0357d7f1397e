"""One call's bodies, and a helper that imports records of any format."""

from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.importers.columns import ColumnMapper

TIME, END_TIME = "2026-06-01T00:00:00Z", "2026-06-01T00:00:02Z"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi?"}]
REQUEST = {"model": "m", "messages": MESSAGES, "max_tokens": 64}
MESSAGE = {"role": "assistant", "content": "Hello."}
RESPONSE = {"id": "r", "model": "m-20260301", "choices": [{"message": MESSAGE}]}


def import_records(*records, mappings=()):
    registry = ImporterRegistry(ImportOptions(ColumnMapper(mappings)))
    return [call for record in records for call in registry.parse_calls(record)]
