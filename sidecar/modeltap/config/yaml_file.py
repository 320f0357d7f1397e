"""Loader for user-written YAML files: settings, suites and pins."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from modeltap.records.errors import InputError

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # after alias expansion

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class Document:
    """A parsed file. Scalars in `value` are str or None: YAML reads `no` as false and 010 as 8."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
            self._root = yaml.compose(data, _Loader)
            if self._root:
                _validate_node(self._root, 0, {})
            self.value = self._construct_value(_Loader)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise InputError(f"{path}, line {line}: {error.problem}") from None
        except RecursionError:
            raise InputError(f"{path} is not a YAML file of at most {MAX_DEPTH} levels") from None
        except yaml.YAMLError, ValueError, LookupError, AttributeError:
            raise InputError(f"{path} is not a YAML file in UTF-8") from None

    def build_typed_value(self) -> Any:
        """Return `value` with unquoted numbers and booleans typed as in JSON, for untyped parts."""
        return self._construct_value(_TypingLoader)

    def build_error(self, key_path: Sequence[str | int], message: str) -> InputError:
        """Return an error that names the line of the deepest existing node on `key_path`."""
        node, line = self._root, self._root.start_mark.line if self._root else 0
        for step in key_path:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                start = node = node.value[step]
            elif isinstance(node, yaml.MappingNode) and (
                pairs := [pair for pair in node.value if pair[0].value == step]
            ):
                start, node = pairs[-1]
            else:
                break
            line = start.start_mark.line
        return InputError(f"{self.path}, line {line + 1}: {message}")

    def _construct_value(self, loader: type[_Loader]) -> Any:
        return loader("").construct_document(self._root) if self._root else None


def read_yaml(path: Path) -> Any:
    return Document(path).value


def to_snake_case(name: object) -> str:
    return str(name).replace("-", "_")


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name.lower(), known_names, n=1)
    return f": did you mean {matches[0]!r}?" if matches else ""


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first_char: [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))
        ]
        for first_char, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_text(self, node: yaml.ScalarNode) -> Any:
        """Construct a string, joining the escaped surrogate pairs that PyYAML leaves split."""
        return self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


class _TypingLoader(_Loader):
    def construct_text(self, node: yaml.ScalarNode) -> Any:
        text = super().construct_text(node)
        if node.style or len(text) > 32:
            return text
        if _FLOAT.fullmatch(text):
            return int(text) if _INTEGER.fullmatch(text) else float(text)
        return {"true": True, "false": False}.get(text.lower(), text)


for _loader_class in (_Loader, _TypingLoader):
    _loader_class.add_constructor("tag:yaml.org,2002:str", _loader_class.construct_text)


def _validate_node(node: yaml.Node, depth: int, sizes: dict[yaml.Node, int]) -> int:
    """Return the value count. Reject duplicate keys, of which PyYAML silently keeps the last."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if depth > MAX_DEPTH:
        raise _build_node_error(f"nested more than {MAX_DEPTH} levels deep", node)
    if node not in sizes:
        children, names = node.value, set()
        if isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _build_node_error("text that starts with { or [ needs quotes", key)
                if (name := key.value if depth else to_snake_case(key.value)) in names:
                    raise _build_node_error(f"{key.value} is set twice", key)
                names.add(name)
        sizes[node] = 1 + sum(_validate_node(child, depth + 1, sizes) for child in children)
    if sizes[node] > MAX_VALUES:
        raise _build_node_error(f"more than {MAX_VALUES:,} values", node)
    return sizes[node]


def _build_node_error(message: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, message, node.start_mark)
