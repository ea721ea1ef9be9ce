"""Filters in PostgreSQL: the facts that are kept of a passage, and the SQL that tests them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from .filters import Between, Condition, NoneOf, facts
from .stores import digest

# An index refuses a long value, so it holds this many bytes of a text.
INDEXED_BYTES = 256
FactRow = tuple[bytes, int, bytes, Decimal | None, bytes | None]


def fact_rows(number: int, metadata: Mapping[str, object]) -> Iterator[FactRow]:
    """A passage's rows: `fact`, `number`, `key`, and the `amount` or `text` that ranges test."""
    for key, value in set(facts(metadata)):
        held = _ordered(json.loads(value))
        amount = held if isinstance(held, Decimal) else None
        text = held if isinstance(held, bytes) else None
        yield _fact(key, value), number, key_digest(key), amount, text


def key_digest(key: str) -> bytes:
    return digest(key)[:16]


def _fact(key: str, value: str) -> bytes:
    return digest(json.dumps(key) + value)[:16]


def _ordered(value: object) -> Decimal | bytes | None:
    """A `numeric` holds any int or float exactly, and UTF-8 sorts by code point in any locale."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return None if (amount := Decimal(value)).is_nan() else amount


class Filter:
    """Conditions as SQL on the table of facts `table`, and the `values` that the SQL names."""

    def __init__(self, table: str, conditions: Sequence[Condition]) -> None:
        self.values: dict[str, object] = {}
        self._table = table
        self._tests = [self._test(condition) for condition in conditions]

    def passes(self) -> str:
        """A test of `number`, which starts from the facts that are asked for."""
        tests = [
            f"number IN (SELECT number FROM {self._table} WHERE {among}"
            + (f" GROUP BY number HAVING bool_and({each}))" if each else ")")
            for among, each in self._tests
        ]
        return " AND ".join(tests) or "true"

    def candidate_passes(self) -> str:
        """A test of `candidate.number`, which reads only that passage's facts.

        It leaves the planner no join to get wrong, however stale its statistics are.
        """
        tests = [
            f"(SELECT bool_and({each or 'true'}) FILTER (WHERE {among}) "
            f"FROM {self._table} WHERE number = candidate.number)"
            for among, each in self._tests
        ]
        return " AND ".join(tests) or "true"

    def _test(self, condition: Condition) -> tuple[str, str | None]:
        """The facts of which a passage needs one, and what each of those must meet."""
        if isinstance(condition, Between):
            bounds = [self._bound(sign, value) for sign, value in condition.bounds]
            return " AND ".join([self._under(condition.key), *bounds]), None
        named = self._value([_fact(condition.key, value) for value in condition.values])
        if isinstance(condition, NoneOf):
            return self._under(condition.key), f"fact <> ALL({named})"
        return f"fact = ANY({named})", None

    def _under(self, key: str) -> str:
        return f"key = {self._value(key_digest(key))}"

    def _bound(self, sign: str, value: int | float | str) -> str:
        bound = _ordered(value)
        if not isinstance(bound, bytes):
            return f"amount {sign} {self._value(bound)}"
        opening = f"substr(text, 1, {INDEXED_BYTES}) {sign[0]}= "
        return f"{opening}{self._value(bound[:INDEXED_BYTES])} AND text {sign} {self._value(bound)}"

    def _value(self, value: object) -> str:
        name = f"f{len(self.values)}"
        self.values[name] = value
        return f"%({name})s"
