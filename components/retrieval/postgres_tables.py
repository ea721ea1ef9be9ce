"""The tables of one `PostgresIndex`, as statements name them."""

from collections.abc import Iterable, Sequence
from typing import Any

from psycopg.sql import Identifier

from ...compose.postgres import Connection
from .filters import Condition
from .postgres_filters import Filter

_MAX_NAME_BYTES = 63 - len("edgewise__passages")


class Tables:
    """Runs statements in which `{passages}`, `{facts}` and `{vectors}` are an index's tables.

    `%(name)s` is the index's name, and `{passes}` and `{candidate_passes}` stand for a filter.
    """

    def __init__(self, name: str) -> None:
        _check_name(name)
        self.name = name
        self._names: dict[str, str] = {}
        for part in ("passages", "facts", "vectors"):
            self.define(part, self.table(part))

    def table(self, part: str) -> str:
        return f"edgewise_{self.name}_{part}"

    def define(self, field: str, identifier: str) -> None:
        """Let `{field}` stand for an identifier, in which % must not start a parameter."""
        self._names[field] = Identifier(identifier).as_string().replace("%", "%%")

    def ask(
        self, db: Connection, sql: str, where: Sequence[Condition] = (), /, **values: object
    ) -> list[tuple[Any, ...]]:
        test = Filter(self._names["facts"], where)
        text = sql.format(
            passes=test.passes(), candidate_passes=test.candidate_passes(), **self._names
        )
        cursor = db.execute(
            text.encode(), {"name": self.name, **test.values, **values}, binary=True
        )
        return cursor.fetchall() if cursor.description else []

    def copy(
        self, db: Connection, part: str, rows: Iterable[Sequence[object]], types: Sequence[str] = ()
    ) -> None:
        """Append rows to a table. Given their `types`, they are sent in binary."""
        table, form = Identifier(self.table(part)).as_string(), "binary" if types else "text"
        with db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT {form})".encode()) as copy:
            if types:
                copy.set_types(types)
            for row in rows:
                copy.write_row(row)


def exists(db: Connection, relation: str) -> bool:
    select = "SELECT 1 FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
    return db.execute(select, [relation]).fetchone() is not None


def _check_name(name: str) -> None:
    if not (
        isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= _MAX_NAME_BYTES
    ):
        raise ValueError(
            f"the name of an index is printable text of 1 to {_MAX_NAME_BYTES} bytes, so that "
            f"PostgreSQL does not cut the names of its tables short; {name!r} is not"
        )
