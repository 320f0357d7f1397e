"""Dotted paths of stored fields, such as `state.snapshots.*.snapshot.shape.baseline`."""

from msgspec import inspect


def list_field_paths(annotation, path):
    """Return a path for each field, tag and literal value of `annotation`, at any depth.

    `*` is any list index or dict key, `2:name` is an array_like field, and `=value` is a literal.
    """
    return set(_walk_type(inspect.type_info(annotation), path))


def _walk_type(type_info, path):
    match type_info:
        case inspect.StructType():
            if type_info.tag is not None:
                yield f"{path}.{type_info.tag_field}={type_info.tag}"
            for index, field in enumerate(type_info.fields):
                name = f"{index}:{field.encode_name}" if type_info.array_like else field.encode_name
                yield f"{path}.{name}"
                yield from _walk_type(field.type, f"{path}.{name}")
        case inspect.UnionType():
            for member_type in type_info.types:
                yield from _walk_type(member_type, path)
        case inspect.TupleType():
            for index, item_type in enumerate(type_info.item_types):
                yield f"{path}.{index}"
                yield from _walk_type(item_type, f"{path}.{index}")
        case inspect.CollectionType():
            yield from _walk_type(type_info.item_type, f"{path}.*")
        case inspect.DictType():
            yield from _walk_type(type_info.key_type, path)
            yield from _walk_type(type_info.value_type, f"{path}.*")
        case inspect.Metadata():
            yield from _walk_type(type_info.type, path)
        case inspect.LiteralType():
            yield from (f"{path}={value}" for value in type_info.values)


def find_lost_paths(expected, actual, path):
    """Yield the path of each value of `expected` that `actual` lacks. `actual` may have more."""
    if isinstance(expected, list) and isinstance(actual, list):
        expected, actual = dict(enumerate(expected)), dict(enumerate(actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_lost_paths(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif expected != actual:
        yield path
