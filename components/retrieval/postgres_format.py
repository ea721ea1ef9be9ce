"""The format of `PostgresIndex`'s tables, and how a database of format 1 is migrated."""

from functools import partial

from psycopg.errors import InsufficientPrivilege

from ...compose.postgres import Connection, Database
from ..errors import SearchError
from .postgres_filters import INDEXED_BYTES, fact_rows
from .postgres_tables import Tables
from .postgres_words import words_of
from .setup import Setup
from .stores import document_of

BATCH = 250
# A writer that freezes or vanishes must not keep the others out for ever.
IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '60s'"
_VERSION = 2
_SCHEMA = f"""
    CREATE TABLE edgewise_search (version integer NOT NULL);
    INSERT INTO edgewise_search VALUES ({_VERSION});
    CREATE TABLE edgewise_indexes (
        name text PRIMARY KEY, setup text, width integer NOT NULL DEFAULT 0,
        passages bigint NOT NULL DEFAULT 0, length bigint NOT NULL DEFAULT 0);
"""
_ADD_RANGES = (
    "ALTER TABLE {facts} ADD key bytea NOT NULL, ADD amount numeric, ADD text bytea",
    "CREATE INDEX ON {facts} (key, amount)",
    f"CREATE INDEX ON {{facts}} (key, substr(text, 1, {INDEXED_BYTES})) WHERE text IS NOT NULL",
)
# `text` refuses NUL and an index refuses long keys, hence the bytes and the digests.
_NEW_INDEX = (
    "INSERT INTO edgewise_indexes (name) VALUES (%(name)s)",
    """CREATE TABLE {passages} (
        number bigint PRIMARY KEY, length integer NOT NULL, key bytea NOT NULL UNIQUE,
        content bytea NOT NULL, words tsvector NOT NULL,
        id bytea NOT NULL, text bytea NOT NULL, metadata text NOT NULL)""",
    "ALTER TABLE {passages} ALTER words SET STORAGE MAIN",  # a long row moves its text out first
    "CREATE INDEX ON {passages} USING gin (words)",
    "CREATE TABLE {facts} (fact bytea NOT NULL, number bigint NOT NULL)",
    "CREATE INDEX ON {facts} (fact)",
    "CREATE INDEX ON {facts} (number)",
    *_ADD_RANGES,
)
# A process of format 1 that is still running would write and search by the old terms. Each of its
# writes and searches starts by reading `model`, so the new name makes them fail. The renaming
# also waits for those that are under way.
_SHUT_OUT_FORMAT_1 = "ALTER TABLE edgewise_indexes RENAME model TO setup"
_NEXT_PASSAGES = f"""
    SELECT number, id, text, metadata FROM {{passages}}
    WHERE number > %(after)s ORDER BY number LIMIT {BATCH}"""
_SET_WORDS = """
    UPDATE {passages} p SET length = new.length, words = new.words::tsvector
    FROM unnest(%(numbers)s::bigint[], %(lengths)s::integer[], %(words)s::text[])
        AS new (number, length, words)
    WHERE p.number = new.number AND p.number BETWEEN %(first)s AND %(last)s"""
_SET_HEAD = """
    UPDATE edgewise_indexes SET setup = %(setup)s,
        length = (SELECT coalesce(sum(length), 0) FROM {passages}) WHERE name = %(name)s"""


def open_database(database: Database, name: str, setup: Setup) -> None:
    """Make or migrate the tables that all indexes share, for one who opens the index `name`."""
    encoding = database.run(lambda db: db.info.parameter_status("server_encoding"))
    if encoding != "UTF8":
        raise SearchError(
            f"{database.name} has the encoding {encoding}: "
            "an index needs a database that was created with ENCODING 'UTF8'"
        )
    version = database.set_up("edgewise_search", _SCHEMA)
    if version == 1:
        version = database.run(partial(_migrate, database.name, name, setup))
    if version != _VERSION:
        raise SearchError(
            f"the index {name!r} in {database.name} has format {version}, and this edgewise reads "
            f"format {_VERSION}: upgrade edgewise, or use another database"
        )


def create_index(db: Connection, tables: Tables) -> None:
    for statement in _NEW_INDEX:
        tables.ask(db, statement)


def _migrate(place: str, opened: str, setup: Setup, db: Connection) -> int | None:
    """Bring every index to format 2 in one transaction, and give the version that then holds."""
    try:
        with db.transaction():
            db.execute(IDLE_LIMIT)
            # Whoever opens the database at the same time waits here, and finds the new version.
            found = db.execute("SELECT version FROM edgewise_search FOR UPDATE").fetchone()
            if found != (1,):
                return found[0] if found else None
            db.execute(_SHUT_OUT_FORMAT_1)
            heads = "SELECT name, setup, passages FROM edgewise_indexes ORDER BY name <> %s, name"
            for name, model, passages in db.execute(heads, [opened]).fetchall():
                # What the caller says of its own index must not reach the others.
                own = setup if name == opened else Setup(None, None)
                stored = own.migrated(model) if passages else None
                if stored is not None and name == opened:
                    setup.adopt(f"{name!r} in {place}", stored)
                _rewrite(db, Tables(name), own, stored)
            db.execute("UPDATE edgewise_search SET version = 2")
            return 2
    except InsufficientPrivilege as error:
        raise SearchError(
            f"{place} has indexes of format 1, and this role may not migrate them: "
            f"{error.diag.message_primary}. Nothing was changed. "
            "Open one of them once as the owner of their tables"
        ) from None


def _rewrite(db: Connection, tables: Tables, setup: Setup, stored: str | None) -> None:
    """Make an index's words and facts again from its passages. Its vectors stay as they are."""
    for statement in ("TRUNCATE {facts}", *_ADD_RANGES):
        tables.ask(db, statement)
    last = 0
    while rows := tables.ask(db, _NEXT_PASSAGES, after=last):
        documents = {number: document_of(*fields) for number, *fields in rows}
        first, last = rows[0][0], rows[-1][0]
        try:
            made = [words_of(setup.language, document) for document in documents.values()]
        except SearchError as error:
            raise SearchError(
                f"the index {tables.name!r} cannot be migrated, and nothing was changed. Delete or "
                f"split this document with the edgewise that added it: {error}"
            ) from None
        columns = {"lengths": [n for n, _ in made], "words": [words for _, words in made]}
        tables.ask(db, _SET_WORDS, numbers=list(documents), first=first, last=last, **columns)
        facts = (row for n, each in documents.items() for row in fact_rows(n, each.metadata))
        tables.copy(db, "facts", facts)
    tables.ask(db, _SET_HEAD, setup=stored)
