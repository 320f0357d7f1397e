"""Imports LangSmith's runs, from its SDK, its API and its bulk exports."""

from typing import Any

from modeltap.importers.cells import get_field, parse_object, parse_objects
from modeltap.importers.importer import Calls, Importer, Record


class LangSmithImporter(Importer):
    name = "LangSmith"
    signatures = ("run_type start_time",)

    def parse_calls(self, record: Record) -> Calls:
        runs = [record]
        for run in runs:  # breadth first
            runs += parse_objects(run.get("child_runs"))
            if run.get("run_type") == "llm":
                yield self.try_convert_row(_build_row(run), run)


def _build_row(run: Record) -> dict[str, Any]:
    extra = parse_object(run.get("extra"))
    metadata = parse_object(extra.get("metadata"))
    parameters = parse_object(extra.get("invocation_params"))
    inputs, outputs = parse_object(run.get("inputs")), parse_object(run.get("outputs"))
    if len(outputs) == 1:  # `traceable` wraps a return value that is not an object
        outputs = get_field(outputs, "output", "outputs", "message") or outputs
    return {
        "time": run.get("start_time"),
        "end_time": get_field(run, "end_time"),
        "first_chunk_time": get_field(run, "first_token_time"),
        "upstream": metadata.get("ls_provider"),
        "model": metadata.get("ls_model_name")
        or get_field(parameters, "model", "model_name", "model_id"),
        "prompt": (inputs.get("prompts") or [inputs])[0] or None,
        "parameters": {name: value for name, value in parameters.items() if name != "model"},
        "output": outputs,
        "input_tokens": get_field(run, "prompt_tokens"),
        "output_tokens": get_field(run, "completion_tokens"),
        "error": get_field(run, "error"),
        "status": get_field(run, "status"),
        "trace_id": get_field(run, "trace_id"),
        "span_id": run.get("id"),
        "parent_span_id": get_field(run, "parent_run_id"),
    }
