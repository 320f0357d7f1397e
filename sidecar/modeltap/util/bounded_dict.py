"""A plain `dict` as a least-recently-used cache, so that it can be stored."""


def put_bounded[Key, Value](
    entries: dict[Key, Value], key: Key, value: Value, max_count: int
) -> None:
    """Make `key` the newest entry, and drop the oldest beyond `max_count`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > max_count:
        del entries[next(iter(entries))]
