"""Source expressions: what an edge or an `input=` delivers, given the outputs so far.

A builder writes them plainly. The checks then rewrite each one for its consumer, adding which
fields are required, what to build from them, and which values to check at run time.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Final

from ..errors import RunError, with_article
from ..types import Keys, take

START: Final = "__start__"
END: Final = "__end__"

Outputs = Mapping[str, Any]
Adapter = Callable[[Any], Any]


def show_name(name: str) -> str:
    return "START" if name == START else "END" if name == END else repr(name)


class Source:
    """An expression over the outputs of `nodes`."""

    __slots__ = ("nodes",)
    nodes: tuple[str, ...]

    def value(self, outputs: Outputs) -> Any:
        raise NotImplementedError

    def lacks(self, outputs: Outputs) -> str | None:
        """The name of a node that this requires, and that has no output yet, if there is one."""
        return None

    def present(self, outputs: Outputs) -> bool:
        """Whether this gives anything, when the nodes not in `outputs` were skipped."""
        if self.lacks(outputs) is not None:
            return False
        return not self.nodes or any(name in outputs for name in self.nodes)


def _nodes_of(sources: Iterable[Source]) -> tuple[str, ...]:
    return tuple({name: None for source in sources for name in source.nodes})


def _first_lack(sources: Iterable[Source], outputs: Outputs) -> str | None:
    for source in sources:
        if not source.present(outputs):
            return source.lacks(outputs) or source.nodes[0]
    return None


class Ref(Source):
    """One node's output."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes = (name,)

    def value(self, outputs: Outputs) -> Any:
        try:
            return outputs[self.name]
        except KeyError:
            problem = f"input= reads {self}, which has not run; give that field a default"
            raise RunError("MISSING_INPUT", problem) from None

    def lacks(self, outputs: Outputs) -> str | None:
        return None if self.name in outputs else self.name

    def present(self, outputs: Outputs) -> bool:
        return self.name in outputs

    def __str__(self) -> str:
        return show_name(self.name)


class _StateRef(Ref):
    """A `StateGraph` keeps its state where a `Graph` keeps its input."""

    __slots__ = ()

    def __str__(self) -> str:
        return "state"


STATE: Final = _StateRef(START)


class Const(Source):
    """A fixed value."""

    __slots__ = ("constant",)

    def __init__(self, constant: object) -> None:
        self.constant = constant
        self.nodes = ()

    def value(self, outputs: Outputs) -> Any:
        return self.constant

    def __str__(self) -> str:
        return f"const({self.constant!r:.40})"


class Derived(Source):
    """Something made from one other source."""

    __slots__ = ("base",)

    def __init__(self, base: Source) -> None:
        self.base = base
        self.nodes = base.nodes

    def lacks(self, outputs: Outputs) -> str | None:
        return self.base.lacks(outputs)

    def __str__(self) -> str:
        return str(self.base)


class AbsentKey(RunError):
    """A pick found no such key. A field that has a default catches this."""


class Pick(Derived):
    """A field, key or index of a value. A `piecewise` one may be taken from each of its chunks."""

    __slots__ = ("key", "piecewise")

    def __init__(self, base: Source, key: str | int, piecewise: bool = False) -> None:
        super().__init__(base)
        self.key = key
        self.piecewise = piecewise

    def value(self, outputs: Outputs) -> Any:
        return self.take_from(self.base.value(outputs))

    def take_from(self, whole: Any) -> Any:
        try:
            return take(whole, self.key)
        except (LookupError, AttributeError, TypeError) as error:
            problem = f"{self.base} gave {with_article(type(whole))} that has no {self.key!r}"
            if self.base is STATE:
                problem = f"the state has no {self.key!r} yet: give it as input, or write it"
            raise AbsentKey("MISSING_INPUT", problem) from error

    def __str__(self) -> str:
        return f"{self.base}[{self.key!r}]"


class Adapted(Derived):
    """A source whose value passes through `adapt`, or its chunks through `adapt_chunk`.

    Without `adapt_chunk` it can only be read whole.
    """

    __slots__ = ("adapt", "adapt_chunk")

    def __init__(self, base: Source, adapt: Adapter, adapt_chunk: Adapter | None = None) -> None:
        super().__init__(base)
        self.adapt = adapt
        self.adapt_chunk = adapt_chunk

    def value(self, outputs: Outputs) -> Any:
        return self.adapt(self.base.value(outputs))


class Items(Source):
    """A join that delivers a list. A `partial` one leaves out what was skipped."""

    __slots__ = ("items", "partial")

    def __init__(self, items: Iterable[Source], partial: bool = True) -> None:
        self.items = tuple(items)
        self.partial = partial
        self.nodes = _nodes_of(self.items)

    def value(self, outputs: Outputs) -> Any:
        return [i.value(outputs) for i in self.items if not self.partial or i.present(outputs)]

    def lacks(self, outputs: Outputs) -> str | None:
        return None if self.partial else _first_lack(self.items, outputs)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.items))}]"


class Fields(Source):
    """A join that delivers fields: as a dict, or as whatever `make` builds from one."""

    __slots__ = ("defaulted", "items", "make", "required")

    def __init__(
        self,
        items: Mapping[str, Source],
        required: Collection[str] = (),
        defaulted: Collection[str] = (),
        make: Adapter | None = None,
    ) -> None:
        self.items = items
        self.required = required
        self.defaulted = defaulted
        self.make = make
        self.nodes = _nodes_of(items.values())

    def value(self, outputs: Outputs) -> Any:
        values = {}
        for key, item in self.items.items():
            if key in self.required or item.present(outputs):
                try:
                    values[key] = item.value(outputs)
                except AbsentKey:
                    if key not in self.defaulted:
                        raise
        return self.make(values) if self.make else values

    def lacks(self, outputs: Outputs) -> str | None:
        return _first_lack((i for key, i in self.items.items() if key in self.required), outputs)

    def __str__(self) -> str:
        return f"{{{', '.join(f'{key!r}: {item}' for key, item in self.items.items())}}}"


class FirstOf(Source):
    """The first of `items` that was not skipped."""

    __slots__ = ("items",)

    def __init__(self, items: Iterable[Source]) -> None:
        self.items = tuple(items)
        self.nodes = _nodes_of(self.items)

    def choose(self, outputs: Outputs) -> Source | None:
        return next((item for item in self.items if item.present(outputs)), None)

    def value(self, outputs: Outputs) -> Any:
        return (self.choose(outputs) or self.items[0]).value(outputs)

    def lacks(self, outputs: Outputs) -> str | None:
        return None if self.choose(outputs) else self.nodes[0]

    def present(self, outputs: Outputs) -> bool:
        return self.choose(outputs) is not None

    def __str__(self) -> str:
        return f"first_of({', '.join(map(str, self.items))})"


def walk(source: Source) -> Iterator[Source]:
    """`source`, and every expression inside it."""
    yield source
    for part in _parts(source):
        yield from walk(part)


def _parts(source: Source) -> Iterable[Source]:
    if isinstance(source, Derived):
        return (source.base,)
    if isinstance(source, Fields):
        return source.items.values()
    return source.items if isinstance(source, Items | FirstOf) else ()


def picks_of(source: Source, keys: Keys = ()) -> Iterator[tuple[str, Keys]]:
    """Each node that `source` reads, with the keys that it picks there: none for all of it."""
    if isinstance(source, Ref):
        yield source.name, keys
    elif isinstance(source, Pick):
        yield from picks_of(source.base, (source.key, *keys))
    else:
        for part in _parts(source):
            yield from picks_of(part, keys if isinstance(source, FirstOf) else ())


def is_dict_join(source: Source) -> bool:
    """Whether `source` is a join that can be read as `{key: chunk}` pieces."""
    return isinstance(source, Fields) and not source.make


def flowing(source: Source, *, picks: bool = True) -> set[str]:
    """The nodes whose chunks `source` can pass on as they come, with or without `picks`."""
    if isinstance(source, Ref):
        return {source.name}
    if (
        isinstance(source, FirstOf)
        or is_dict_join(source)
        or (isinstance(source, Adapted) and source.adapt_chunk)
        or (isinstance(source, Pick) and source.piecewise and picks)
    ):
        return {name for part in _parts(source) for name in flowing(part, picks=picks)}
    return set()
