"""Convert between a guarded function's return value and an `Answer`."""

from typing import Any

import msgspec

from modeltap.records import Answer
from modeltap.util.json_depth import check_json_depth


def convert_to_answer(output: Any) -> Answer:
    if isinstance(output, Answer):
        return output
    if isinstance(output, str):
        return Answer(text=output)
    return Answer(text=msgspec.json.encode(output, enc_hook=_encode_model).decode())


def _encode_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a guarded function must return text or JSON data, not {type(value).__name__}")


def infer_schema(output: Any) -> dict[str, Any] | None:
    """Return the JSON Schema that a correction must satisfy to replace `output`."""
    try:
        if hasattr(output, "model_json_schema"):
            return dict(output.model_json_schema())
        return msgspec.json.schema(type(output))
    except TypeError:
        return None


def convert_to_output(output: Any, answer: Answer) -> Any:
    """Convert the correction `answer` to the type of `output`."""
    if isinstance(output, str | Answer):
        return answer if isinstance(output, Answer) else answer.text
    if hasattr(output, "model_validate_json"):
        return output.model_validate_json(answer.text)
    decoder = msgspec.json.Decoder(type(output))
    if decoder.decode(convert_to_answer(output).text) != output:  # e.g. a list of dataclasses
        raise TypeError("the output does not round-trip through JSON")
    return decoder.decode(check_json_depth(answer.text))
