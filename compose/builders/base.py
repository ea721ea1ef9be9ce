"""What all builders share, `check`, `describe` and `compile`; and `runnable`, for any node."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Never, Protocol, TypeAlias, overload

from typing_extensions import TypeVar

from ..app import COMPILE_OPTIONS, I_contra, Migrate, O_co, Runnable
from ..compile.blueprint import site_of
from ..compile.lower.graphs import Builder
from ..compile.pipeline import check_root
from ..describe import GraphDescription, describe_root
from ..errors import Diagnostic
from ..events import Hook
from ..runtime.context import Context
from ..types import Type, arguments, parse
from ..usage_hints import no_attribute, no_option

if TYPE_CHECKING:
    from ..checkpoint import Checkpointer

I = TypeVar("I", default=Any)
O = TypeVar("O", default=Any)
A = TypeVar("A", default=Any)
B = TypeVar("B", default=Any)
Fn: TypeAlias = Callable[[A], B] | Callable[[A, Context[Any]], B]
Later: TypeAlias = AsyncIterator[B] | Iterator[B] | Awaitable[B]


class _Invokes(Protocol):
    @property
    def invoke(self) -> Callable[..., object]: ...


class _Streams(Protocol):
    @property
    def stream(self) -> Callable[..., object]: ...


class _Collects(Protocol):
    @property
    def collect(self) -> Callable[..., object]: ...


class _Transforms(Protocol):
    @property
    def transform(self) -> Callable[..., object]: ...


Component: TypeAlias = _Invokes | _Streams | _Collects | _Transforms


class Compilable(Builder, Generic[I_contra, O_co]):
    """Any builder: it can be checked, described and compiled, or be a node of another graph."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._site = site_of()
        self._written: object = type(self)

    @property
    def __orig_class__(self) -> object:
        return self._written

    @__orig_class__.setter
    def __orig_class__(self, alias: Any) -> None:
        """`Graph[I, O]()` sets this after `__init__`, while local classes are still in scope."""
        self._written, self._site.scope = alias, site_of(*_classes_in(alias)).scope

    def _type_arguments(self, base: type) -> tuple[Type, ...]:
        return arguments(parse(self._written, self._site.scope), base) or ()

    if not TYPE_CHECKING:  # or type checkers would allow any name

        def __getattr__(self, name):
            no_attribute(self, name, is_builder=True)

    def check(self) -> list[Diagnostic]:
        """Every error and warning that `compile()` would find. The builder stays open."""
        return check_root(self, self._name or "", self._site)[1]

    def describe(self) -> GraphDescription:
        """Its nodes, edges, types and diagnostics, even if it is faulty. The builder stays open."""
        return describe_root(*check_root(self, self._name or "", self._site))

    def compile(
        self,
        *,
        checkpointer: "Checkpointer | None" = None,
        hooks: Iterable[Hook] = (),
        on_compile: Iterable[Callable[[Runnable[I_contra, O_co]], object]] = (),
        check_values: bool = False,
        types: Iterable[object] = (),
        migrate: Migrate | None = None,
        replace: Mapping[Any, object] | None = None,
        **unknown: Never,
    ) -> Runnable[I_contra, O_co]:
        """Prove the wiring, and freeze this builder and those nested in it.

        `hooks` get the events of every run. Each `on_compile` callback gets the new `Runnable`.
        `check_values` checks every node's output against its annotation. A `checkpointer` keeps
        each run, so that it can pause and be resumed; `types` lists classes that it may store
        beside those in the annotations. `migrate` gives, for a state or a stored class that has
        changed, a function from its stored fields to today's, or a list with one for each change.

        `replace` maps paths, written as for `at`, to nodes that run in the place of those there.
        Each keeps its name and options, but has no cache, and no fallback other than a function.
        The builders then stay open and unchanged.

        Raises `CompileError` with all the errors at once, and warns with `GraphWarning`.
        """
        if unknown:
            no_option(min(unknown), COMPILE_OPTIONS, "compile()")
        return runnable(
            self,
            checkpointer=checkpointer,
            hooks=hooks,
            on_compile=on_compile,
            check_values=check_values,
            types=types,
            migrate=migrate,
            replace=replace,
        )


def _classes_in(annotation: object) -> list[object]:
    inner = (cls for arg in getattr(annotation, "__args__", ()) for cls in _classes_in(arg))
    return [annotation, *inner]


@overload
def runnable(node: Runnable[A, B] | Compilable[A, B], **options: Any) -> Runnable[A, B]: ...
@overload
def runnable(node: Callable[[Any], Never], **options: Any) -> Runnable[Any, Any]: ...
@overload
def runnable(node: Fn[AsyncIterator[A], Later[B]], **options: Any) -> Runnable[A, B]: ...
@overload
def runnable(node: Fn[A, Later[B]], **options: Any) -> Runnable[A, B]: ...
@overload
def runnable(node: Fn[A, B], **options: Any) -> Runnable[A, B]: ...
@overload
def runnable(node: object, **options: Any) -> Runnable[Any, Any]: ...
def runnable(node: object, **options: Any) -> Runnable[Any, Any]:
    """Make any node a `Runnable`. It takes the options of `compile()`, and `name` and `inline`."""
    callbacks = options.pop("on_compile", ())
    app = Runnable[Any, Any](node, **options)
    for callback in [callbacks] if callable(callbacks) else callbacks:
        callback(app)
    return app
