"""Vectors in PostgreSQL: pgvector's table, the exact scan, and HNSW for a large index."""

import json
import struct
from array import array
from collections.abc import Iterable, Mapping

import psycopg

from ...compose.postgres import Connection
from ..errors import SearchError
from .filters import Condition
from .postgres_tables import Tables, exists
from .stores import Ranking, digest

MAX_WIDTH = 16_000
# So many vectors are compared one by one, whether they are all of an index or pass a filter.
EXACT_UP_TO = 20_000
# pgvector's limits for HNSW: the widths of its two types, and the candidates of one search.
_MAX_FULL_WIDTH, _MAX_HALF_WIDTH, _MAX_CANDIDATES = 2000, 4000, 1000
# Before this version, a scan could not go on when a filter or a deletion had used up its rows.
_ITERATIVE_SINCE = (0, 8)
_MAX_BUILD_KB = 512 * 1024

_NEW_TABLE = (
    """CREATE TABLE {vectors} (
        number bigint PRIMARY KEY REFERENCES {passages} ON DELETE CASCADE,
        digest bytea NOT NULL, vector {pgvector}.vector NOT NULL)""",
    "CREATE INDEX ON {vectors} (digest)",
)
_EXTENSION = """
    SELECT nspname, extversion FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
    WHERE extname = 'vector'"""
_KNOWN = "SELECT DISTINCT ON (digest) digest, vector FROM {vectors} WHERE digest = ANY(%(digests)s)"
# HNSW is on a cast, which this does not name, so no plan for it can use HNSW.
_EXACT = """
    SELECT number, -(vector OPERATOR({pgvector}.<#>) %(vector)s::{pgvector}.vector) AS score
    FROM {vectors} WHERE {passes} ORDER BY score DESC, number LIMIT %(count)s"""
_IS_WIDE = "SELECT 1 FROM {passages} WHERE {passes} OFFSET %(narrow)s LIMIT 1"
# A build whose graph outgrows its memory is many times slower. Workers would take that memory
# from /dev/shm, of which a container has little.
_BUILD_SETTINGS = """
    SELECT set_config('max_parallel_maintenance_workers', '0', true),
        set_config(name, greatest(setting::bigint, %s)::text, true)
    FROM pg_settings WHERE name = 'maintenance_work_mem'"""


class Vectors:
    """The vectors of one index. Making it, within a transaction, makes their table if need be."""

    def __init__(self, db: Connection, tables: Tables, place: str, exact: bool) -> None:
        self._tables = tables
        schema, version = _extension(db, place)
        tables.define("pgvector", schema)
        self._exact = exact or tuple(map(int, version.split(".")[:2])) < _ITERATIVE_SINCE
        if not exists(db, tables.table("vectors")):
            for statement in _NEW_TABLE:
                tables.ask(db, statement)

    def known(self, db: Connection, texts: Iterable[str]) -> dict[str, bytes | None]:
        """Each text, with its vector if the index has one."""
        by_digest = {digest(text): text for text in texts}
        held = dict(self._tables.ask(db, _KNOWN, digests=list(by_digest)))
        return {
            text: _swapped(held[key][4:]) if key in held else None
            for key, text in by_digest.items()
        }

    def put(self, db: Connection, texts: Mapping[int, str], vectors: Mapping[str, bytes]) -> None:
        """Store the vector of each passage's text, under the passage's number."""
        rows = (
            (
                n,
                digest(text),
                struct.pack(">HH", len(vectors[text]) // 4, 0) + _swapped(vectors[text]),
            )
            for n, text in texts.items()
        )
        self._tables.copy(db, "vectors", rows, ["bigint", "bytea", "bytea"])

    def lacks_hnsw(self, db: Connection, width: int, passages: int) -> bool:
        """Whether an index of this size should have HNSW, and has none."""
        return self._suits_hnsw(width, passages) and not exists(db, self._hnsw_name(width))

    def build_hnsw(self, db: Connection, width: int, passages: int) -> None:
        """Its lock keeps out writers, and no searches. The caller is the one writer.

        It covers only vectors of this width, since an index that was emptied may take another,
        and a build also reads deleted rows that some transaction can still see.
        """
        needed_kb = passages * (4 * width + 1024) // 1024
        db.execute(_BUILD_SETTINGS, [min(needed_kb, _MAX_BUILD_KB)])
        kind = _kind(width)
        create = f"""
            CREATE INDEX {self._hnsw_name(width)} ON {{vectors}}
            USING hnsw ((vector::{kind}({width})) {kind}_ip_ops)
            WHERE {{pgvector}}.vector_dims(vector) = {width}"""
        self._tables.ask(db, create)

    def nearest(
        self, db: Connection, query: bytes, count: int, where: list[Condition], passages: int
    ) -> Ranking:
        """The closest of the vectors that pass a filter, in an index of so many `passages`."""
        width = len(query) // 4
        values = {"vector": json.dumps(struct.unpack(f"<{width}f", query)), "count": count}
        if (
            count <= _MAX_CANDIDATES
            and self._suits_hnsw(width, passages)
            and exists(db, self._hnsw_name(width))
            and (not where or self._tables.ask(db, _IS_WIDE, where, narrow=EXACT_UP_TO))
        ):
            found = self._approximate(db, width, count, where, values)
            if len(found) == count:
                return found
        return self._tables.ask(db, _EXACT, where, **values)

    def _approximate(
        self,
        db: Connection,
        width: int,
        count: int,
        where: list[Condition],
        values: Mapping[str, object],
    ) -> Ranking:
        """It comes short where deleted rows, equal vectors or a filter hide the others."""
        cast = f"{_kind(width)}({width})"
        select = f"""
            SELECT number, -(vector OPERATOR({{pgvector}}.<#>) %(vector)s::{{pgvector}}.vector)
            FROM {{vectors}} candidate
            WHERE {{pgvector}}.vector_dims(vector) = {width} AND {{candidate_passes}}
            ORDER BY vector::{cast} OPERATOR({{pgvector}}.<#>) %(vector)s::{cast} LIMIT %(count)s"""
        # Without a sort, the planner can get this order only from HNSW.
        db.execute(
            f"SET LOCAL hnsw.ef_search = {count}; SET LOCAL hnsw.iterative_scan = relaxed_order; "
            "SET LOCAL enable_sort = off".encode()
        )
        found = self._tables.ask(db, select, where, **values)
        db.execute("SET LOCAL enable_sort TO DEFAULT")
        return sorted(found, key=lambda hit: (-hit[1], hit[0]))

    def _suits_hnsw(self, width: int, passages: int) -> bool:
        return not self._exact and passages > EXACT_UP_TO and width <= _MAX_HALF_WIDTH

    def _hnsw_name(self, width: int) -> str:
        """The longest name of an index leaves no room for more, hence its digest."""
        return f"edgewise_hnsw_{digest(self._tables.name).hex()[:24]}_{width}"


def _kind(width: int) -> str:
    return "{pgvector}.vector" if width <= _MAX_FULL_WIDTH else "{pgvector}.halfvec"


def _extension(db: Connection, place: str) -> tuple[str, str]:
    """The schema of pgvector, which need not be on the search path, and its version."""
    if db.execute(_EXTENSION).fetchone() is None:
        try:
            db.execute("CREATE EXTENSION vector")
        except psycopg.Error as error:
            if db.closed:
                raise
            raise SearchError(
                f"an index with an embedder needs pgvector, which {place} lacks "
                f"({error.diag.message_primary}): install pgvector on the server (on Debian, "
                f"postgresql-{db.info.server_version // 10_000}-pgvector), and have a "
                "superuser run CREATE EXTENSION vector in this database"
            ) from None
    [(schema, version)] = db.execute(_EXTENSION).fetchall()
    return schema, version


def _swapped(vector: bytes) -> bytes:
    """pgvector sends a header of four bytes, then big-endian floats. Ours are little-endian."""
    floats = array("f", vector)
    floats.byteswap()
    return floats.tobytes()
