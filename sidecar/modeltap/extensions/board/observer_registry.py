"""The public keys that may submit reports, and the organisation of each."""

import re
from typing import NamedTuple
from unicodedata import normalize

from modeltap.extensions.board.database import BoardDatabase
from modeltap.records.errors import InputError

MAX_ORGANISATIONS = 100
MAX_KEYS = 16  # per organisation
MAX_NAME_CHARS = 80


class RegisteredObserver(NamedTuple):
    key: str
    organisation: str
    named: bool  # the organisation consented to a public listing


def list_observers(db: BoardDatabase) -> list[RegisteredObserver]:
    rows = db.connection.execute("SELECT * FROM observers ORDER BY organisation, rowid")
    return [RegisteredObserver(key, organisation, bool(named)) for key, organisation, named in rows]


def get_organisation(db: BoardDatabase, key: str) -> str | None:
    row = db.connection.execute(
        "SELECT organisation FROM observers WHERE key = ?", [key]
    ).fetchone()
    return row[0] if row else None


def admit_observer(
    db: BoardDatabase, organisation: str, key: str, *, named: bool | None = None
) -> RegisteredObserver:
    """Register `key`. `named` applies to the whole organisation; None keeps its current value."""
    name, key = " ".join(organisation.split()), key.strip().lower()
    if not (_normalize_name(name) and name.isprintable() and len(name) <= MAX_NAME_CHARS):
        raise InputError(f"ORGANISATION must be 1 to {MAX_NAME_CHARS} printable characters")
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise InputError("KEY must be 64 hexadecimal digits, as `modeltap board join` prints")
    with db.open_transaction():
        observers = list_observers(db)
        organisation_keys = [
            observer
            for observer in observers
            if _normalize_name(observer.organisation) == _normalize_name(name)
        ]
        name, key_owner = (
            organisation_keys[0].organisation if organisation_keys else name,
            get_organisation(db, key),
        )
        if key_owner not in (None, name):
            raise InputError(f"KEY is already admitted for {key_owner}")
        if not key_owner and len(organisation_keys) >= MAX_KEYS:
            raise InputError(f"an organisation has at most {MAX_KEYS} keys")
        if (
            not organisation_keys
            and len({observer.organisation for observer in observers}) >= MAX_ORGANISATIONS
        ):
            raise InputError(f"a board has at most {MAX_ORGANISATIONS} organisations")
        admitted = RegisteredObserver(
            key,
            name,
            any(observer.named for observer in organisation_keys) if named is None else named,
        )
        db.connection.execute("INSERT OR IGNORE INTO observers VALUES (?, ?, ?)", admitted)
        db.connection.execute(
            "UPDATE observers SET named = ? WHERE organisation = ?", [admitted.named, name]
        )
    return admitted


def remove_observers(db: BoardDatabase, name_or_key: str) -> list[RegisteredObserver]:
    """Delete one key, or all keys of an organisation, with their feeds and votes."""
    with db.open_transaction():
        removed = [
            observer
            for observer in list_observers(db)
            if _normalize_name(name_or_key) in map(_normalize_name, observer[:2])
        ]
        db.connection.executemany(
            "DELETE FROM observers WHERE key = ?", [[observer.key] for observer in removed]
        )
    if not removed:
        raise InputError(
            f"no organisation or key matches {name_or_key!r}: see `modeltap board observers`"
        )
    return removed


def _normalize_name(name: str) -> str:
    """Normalise case and punctuation, so that two spellings of a name share one vote.

    >>> _normalize_name("Acme, Inc.") == _normalize_name("acme inc")
    True
    """
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())
