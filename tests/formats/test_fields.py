"""No released field, tag, table or column is dropped, renamed or reordered."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from msgspec import json, msgpack

from tests.formats.field_paths import find_lost_paths, list_field_paths
from tests.formats.migrations import MIGRATED_FIELDS, RENAMED_ARRAY_FIELDS
from tests.formats.product import DATABASE_OPENERS, STORED_TYPES
from tests.formats.sample_files import (
    DATABASE_PATHS,
    SAMPLE_DIRECTORY,
    copy_sample,
    execute_sql,
    list_tables,
    read_observation_sample,
)

RELEASED_PATHS = (SAMPLE_DIRECTORY / "fields-1.txt").read_text().splitlines()


def strip_array_field_names(path):
    return re.sub(r":\w+", "", path)


def is_migrated(path):
    return any(
        fnmatchcase(f"{strip_array_field_names(path)}.", f"{strip_array_field_names(prefix)}[.=]*")
        for prefix in MIGRATED_FIELDS
    )


def assert_migrated(lost_paths):
    undeclared_paths = [path for path in lost_paths if not is_migrated(path)]
    assert not undeclared_paths, (
        "keep the stored name with field(name=...) or tag=..., or declare the change in "
        "tests/formats/migrations.py:\n" + "\n".join(undeclared_paths[:20])
    )


def decode_value(path, content, *, round_trip):
    """Decode without a type. With `round_trip`, first pass `content` through its current type."""
    codec, annotation = STORED_TYPES[path]
    if round_trip:
        content = codec.encode(codec.decode(content, type=annotation))
    return codec.decode(content)


def read_tables(format_name, path, *, round_trip):
    tables = {table: execute_sql(path, f"SELECT * FROM {table}") for table in list_tables(path)}
    for table, rows in tables.items():
        for row in rows:
            for column, content in row.items():
                if (column_path := f"{format_name}.{table}.*.{column}") in STORED_TYPES:
                    row[column] = decode_value(column_path, content, round_trip=round_trip)
    return tables


def list_columns(format_name, path):
    """Include each column's index, because INSERT statements are positional."""
    return {
        (f"{format_name}.{table}.*.{column['name']}", column["cid"])
        for table in list_tables(path)
        for column in execute_sql(path, f"PRAGMA table_info({table})")
    }


def test_current_types_have_every_released_field():
    """This covers the fields and literal values that no sample contains."""
    current_paths = set()
    for path, (_, annotation) in STORED_TYPES.items():
        current_paths |= list_field_paths(annotation, path)
    # The same `index:name` may occur in two structs, and be renamed in only one.
    assert_migrated(
        path
        for path in RELEASED_PATHS
        if path not in current_paths and rename_array_fields(path) not in current_paths
    )


def rename_array_fields(path):
    return re.sub(r"\d+:\w+", lambda match: RENAMED_ARRAY_FIELDS.get(match[0], match[0]), path)


@pytest.mark.parametrize("format_name", DATABASE_PATHS)
def test_new_database_has_every_released_column(format_name, tmp_path):
    path = copy_sample(format_name, tmp_path)
    released_columns = list_columns(format_name, path)
    path.write_bytes(b"")
    DATABASE_OPENERS[format_name](path)
    assert_migrated(name for name, _ in released_columns - list_columns(format_name, path))


@pytest.mark.parametrize(
    ("format_name", "variant"), [*((name, "1") for name in DATABASE_PATHS), ("state", "1-full")]
)
def test_database_values_survive_round_trip(format_name, variant, tmp_path):
    path = copy_sample(format_name, tmp_path, variant)
    expected = read_tables(format_name, path, round_trip=False)
    DATABASE_OPENERS[format_name](path)
    actual = read_tables(format_name, path, round_trip=True)
    assert_migrated(find_lost_paths(expected, actual, format_name))


def read_document(path):
    if path == "observation":
        return read_observation_sample()[1]
    if path == "report.report":
        return json.encode(json.decode(read_document("report"))["report"])
    return (SAMPLE_DIRECTORY / f"{path}-1.json").read_bytes()


@pytest.mark.parametrize("path", ["observation", "scheduler", "weather", "report", "report.report"])
def test_document_values_survive_round_trip(path):
    expected = decode_value(path, read_document(path), round_trip=False)
    actual = decode_value(path, read_document(path), round_trip=True)
    assert_migrated(find_lost_paths(expected, actual, path))


def test_shape_field_order_is_unchanged():
    """Each baseline row packs these fields into bytes by position."""
    content = read_document("observation")
    expected = list(msgpack.decode(content)["reply"]["shape"])
    actual = list(decode_value("observation", content, round_trip=True)["reply"]["shape"])
    assert actual[: len(expected)] == expected


def test_every_migrated_field_has_a_test():
    source = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [name for name in MIGRATED_FIELDS.values() if f"def {name}(" not in source] == []
