"""Annotations into the normal form."""

import builtins
import sys
import types
import typing
from collections import ChainMap, abc
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import InitVar
from functools import lru_cache, partial
from typing import Annotated, Any, ForwardRef, NamedTuple, get_args, get_origin

import typing_inspect

from .deferred import (
    ALIASES,
    Missing,
    Scope,
    can_annotate,
    evaluate,
    forced,
    is_form,
    is_local,
    module_names,
    source_of,
    twins,
)
from .model import (
    ANY,
    ANY_PARAMS,
    NEVER,
    NONE,
    OBJECT,
    SELF,
    Alias,
    Definition,
    Distinct,
    Function,
    Instance,
    Param,
    Tuple,
    Type,
    Union,
    Variable,
    constant,
    generic,
    specialize,
    substitute,
    union,
)

_QUALIFIERS = twins("Required", "NotRequired", "ReadOnly", "Final", "ClassVar")
_POSTPONED = (str, ForwardRef)
_GUARDS = twins("TypeGuard", "TypeIs")
_UNPACK = twins("Unpack")
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
_ATOMS = {
    id(form): meaning
    for names, meaning in [
        (("Any", "Final", "ClassVar"), ANY),
        (("Never", "NoReturn"), NEVER),
        (("Self",), SELF),
        (("LiteralString",), Instance(str)),
    ]
    for form in twins(*names)
} | {id(None): NONE, id(type(None)): NONE, id(object): OBJECT}
_ATOMS |= {id(cls): Instance(cls) for cls in (str, int, float, bool, bytes, list, dict)}


_SIMPLE_KINDS = {type, type(typing.TypedDict("Any", {}))}  # type: ignore[operator]


class Declaration(NamedTuple):
    type: Type
    qualifiers: set[str]
    metadata: tuple[object, ...]
    text: str | None  # its source, if some of it did not resolve


def parse(annotation: object, scope: Scope | None = None) -> Type:
    """The normal form of an annotation. `scope` has the names that its quoted parts may use."""
    return _ATOMS.get(id(annotation)) or Reader({}, scope).read(annotation)


def is_plain(hint: Any) -> bool:
    """Whether `hint` is an ordinary class of a module, which means the same wherever it stands."""
    return type(hint) in _SIMPLE_KINDS and "<locals>" not in hint.__qualname__


def type_parameters(cls: type) -> tuple[Any, ...]:
    """The type variables that a class is generic in."""
    if model := vars(cls).get("__pydantic_generic_metadata__"):
        return tuple(model["parameters"])
    found = vars(cls).get("__parameters__")
    return found if isinstance(found, tuple) else ()


def with_defaults(parameters: tuple[Any, ...], args: tuple[Type, ...]) -> tuple[Type, ...]:
    """`args`, then for each parameter left its default, which may name earlier ones, or `Any`."""
    for parameter in parameters[len(args) :]:
        if hasattr(parameter, "has_default") and parameter.has_default():
            earlier = dict(zip(map(parse, parameters), args, strict=False))
            args += (substitute(parse(forced(parameter, "default")), earlier),)
        else:
            args += (ANY,)
    return args


class Reader:
    """Reads the annotations of one function or class.

    A name is looked up in `own`, the module, then `scope`. The scope is some caller's frame, so
    it hides a name of the module only with a local class or alias, for a `local` owner.
    """

    _packs: Mapping[object, Type] = {}  # inside an alias, the tuple that its `*Ts` stands for

    def __init__(
        self,
        module: dict[str, Any],
        scope: Scope | None,
        own: Scope | None = None,
        local: bool = False,
    ) -> None:
        self.module = module
        self.scope = scope or {}
        self.own = own or {}
        self.local = local
        self.failures = 0
        # pydantic makes `Page[T]` the very class `Page`: only a `T` seen elsewhere tells.
        self.variables: set[object] = set()
        self.met_bare_model = False
        self._open: dict[object, Definition] = {}

    @classmethod
    def of_class(cls, owner: type, scope: Scope | None) -> "Reader":
        inner = {k: v for k, v in vars(owner).items() if isinstance(v, (type, *ALIASES))}
        parameters = type_parameters(owner)
        own = {owner.__name__: owner, **inner, **{p.__name__: p for p in parameters}}
        reader = cls(module_names(owner), scope, own, "<locals>" in owner.__qualname__)
        reader.variables.update(parameters)
        return reader

    def read(self, hint: Any) -> Type:
        if atom := _ATOMS.get(id(hint)):
            return atom
        if isinstance(hint, type):
            return self._class(hint)
        if type(hint) is types.GenericAlias and hint.__origin__ in (list, dict, set):
            return Instance(hint.__origin__, tuple([self.read(arg) for arg in hint.__args__]))
        if isinstance(hint, _POSTPONED):
            meant = self._evaluate(hint)
            if isinstance(meant, type):
                return self.read(meant)
            text = hint if isinstance(hint, str) else hint.__forward_arg__
            return self._define(text, text, (), (), lambda: self.read(meant))
        if (origin := get_origin(hint)) is not None:
            return self._subscripted(hint, origin, get_args(hint))
        if isinstance(hint, ALIASES):
            return self._alias(hint, ())
        if typing_inspect.is_typevar(hint):
            return self._variable(hint)
        if typing_inspect.is_new_type(hint):
            return Distinct(hint, hint.__name__, self.read(hint.__supertype__))
        if isinstance(hint, InitVar):
            return self.read(hint.type)
        if isinstance(hint, typing.TypeVarTuple):
            return self._packs.get(hint, ANY)
        if isinstance(hint, _LAZY_IMPORT):
            with suppress(ImportError):
                return self.read(hint.resolve())
        if not (hint is ... or isinstance(hint, list | tuple | typing.ParamSpec)):
            self.failures += 1
        return ANY

    def declaration(self, hint: Any, extras: abc.Iterable[object] = ()) -> Declaration:
        """Read the annotation of a field. `extras` are those that pydantic has taken off it."""
        before = self.failures
        core, qualifiers, metadata = self._peel(hint)
        found = self.read(core)
        aliased = () if isinstance(core, type) else self._aliased(core, {}, ())
        written = (*aliased, *metadata, *extras)
        if not written and self.failures == before:
            return Declaration(found, qualifiers, (), None)
        metadata = tuple([self._evaluate(m) if isinstance(m, ForwardRef) else m for m in written])
        text = source_of(hint) if self.failures > before else None
        if any(m is Missing for m in metadata) and "Annotated[" not in (text or ""):
            # It may be a reducer, so show it even where an alias hides it.
            text = f"Annotated[{found}, {', '.join(map(source_of, written))}]"
        return Declaration(found, qualifiers, metadata, text)

    def _peel(self, hint: Any) -> tuple[Any, set[str], tuple[object, ...]]:
        """A bare annotation, then the qualifiers and the extras of `Annotated` around it."""
        qualifiers: set[str] = set()
        metadata: tuple[object, ...] = ()
        peeled: list[object] = []
        while not any(hint is earlier for earlier in peeled):
            peeled.append(hint)
            origin = get_origin(hint)
            if isinstance(hint, _POSTPONED):
                hint = self._evaluate(hint)
            elif origin is Annotated:
                hint, metadata = hint.__origin__, (*hint.__metadata__, *metadata)
            elif origin in _QUALIFIERS:
                qualifiers.add(_QUALIFIERS[origin])
                hint = get_args(hint)[0]
        return hint, qualifiers, metadata

    def _aliased(
        self, hint: Any, passed: Mapping[object, tuple[object, ...]], seen: tuple[object, ...]
    ) -> tuple[object, ...]:
        """The extras that `hint` has by way of aliases. `passed` has those of their arguments."""
        if isinstance(hint, typing.TypeVar):
            return passed.get(hint, ())
        alias: Any = get_origin(hint) or hint
        if not isinstance(alias, ALIASES) or alias in seen:
            return ()
        pairs = zip(alias.__type_params__, map(self._peel, get_args(hint)), strict=False)
        given = {p: (*self._aliased(arg, passed, seen), *more) for p, (arg, _, more) in pairs}
        reader = self._inside(alias)
        core, _, metadata = reader._peel(forced(alias, "value"))
        return (*reader._aliased(core, given, (*seen, alias)), *metadata)

    def _look_up(self, module: Scope, name: str) -> object:
        if name in self.own:
            return self.own[name]
        found = self.scope.get(name, Missing)
        if not (self.local and is_local(found, self.scope)):
            found = module.get(name, vars(builtins).get(name, found))
        self.failures += found is Missing
        return found

    def _evaluate(self, hint: str | ForwardRef) -> Any:
        module: Scope = self.module
        if isinstance(hint, ForwardRef):
            module = getattr(sys.modules.get(hint.__forward_module__ or ""), "__dict__", module)
            # From Python 3.14 on, the parts that did resolve are kept under made-up names.
            if parts := getattr(hint, "__extra_names__", None):
                module = {**module, **parts}
            hint = hint.__forward_arg__
        if hint.isidentifier() and hint != "None":
            return self._look_up(module, hint)
        return evaluate(hint, partial(self._look_up, module))

    def _class(self, cls: type) -> Type:
        if is_plain(cls):
            return _plain(cls)
        if cls is Missing:
            self.failures += 1
            return ANY
        if cls is abc.Callable:  # type: ignore[comparison-overlap]
            return Function(ANY_PARAMS, ANY)
        if model := vars(cls).get("__pydantic_generic_metadata__"):
            if model["origin"]:
                return self._instance(model["origin"], model["args"], cls)
            if parameters := model["parameters"]:
                if self.variables.issuperset(parameters):
                    return self._instance(cls, parameters)
                self.met_bare_model = True
        return self._instance(cls, ()) if "<locals>" in cls.__qualname__ else _plain(cls)

    def _instance(self, cls: type, args: tuple[Any, ...], concrete: type | None = None) -> Type:
        scope = None
        if "<locals>" in cls.__qualname__:
            names = {**self.scope, **self.own}
            scope = {name: value for name, value in names.items() if can_annotate(value)}
        return Instance(cls, tuple(map(self.read, args)), scope, concrete)

    def _subscripted(self, hint: Any, origin: Any, args: tuple[Any, ...]) -> Type:
        if origin is Annotated or origin in _QUALIFIERS:
            return self.read(args[0])
        if typing_inspect.is_union_type(hint):
            return union(map(self.read, args))
        if typing_inspect.is_literal_type(origin):
            return union(self.read(a) if is_form(a) else constant(a) for a in args)
        if origin in _GUARDS:
            return generic(bool)
        if isinstance(origin, ALIASES):
            return self._alias(origin, args)
        if origin is tuple and hint is not typing.Tuple:  # noqa: UP006
            return self._tuple(args)
        if origin is abc.Callable and args:
            return Function(self._parameters(args[0]), self.read(args[1]))
        if origin is type and args:
            inner = self.read(args[0])
            options = inner.options if isinstance(inner, Union) else (inner,)
            return union(generic(type, option) for option in options)
        if isinstance(origin, type):
            return self._instance(origin, args) if args else self._class(origin)
        return ANY

    def _tuple(self, args: tuple[Any, ...]) -> Type:
        if args and args[-1] is ...:
            return generic(tuple, self.read(args[0]))
        items: list[Type] = []
        repeated = None
        for arg in args:
            if get_origin(arg) in _UNPACK:
                inner = self.read(get_args(arg)[0])
            elif getattr(arg, "__unpacked__", False):
                inner = self._tuple(get_args(arg))
            else:
                inner = Tuple((self.read(arg),))
            if not isinstance(inner, Tuple):
                inner = Tuple(getattr(inner, "args", None) or (ANY,), 0)
            if inner.repeated is not None:
                repeated = len(items) + inner.repeated
            items += inner.items
        if repeated is not None and len(items) == 1:
            return generic(tuple, items[0])
        return Tuple(tuple(items), repeated)

    def _parameters(self, hint: Any) -> tuple[Param, ...]:
        if isinstance(hint, list) and not any(get_origin(h) in _UNPACK for h in hint):
            return tuple(Param("", self.read(h), True, "positional") for h in hint)
        # `...`, a ParamSpec, or `Concatenate` of some types and one of those.
        leading = list(get_args(hint)[:-1])
        return (*self._parameters(leading), *ANY_PARAMS)

    def _variable(self, hint: Any) -> Type:
        self.variables.add(hint)
        if hint in self._open:  # its bound names it
            return ANY
        reader = self._beside(hint)
        reader._open = {**self._open, hint: Definition((), ANY)}
        bound, constraints = forced(hint, "bound"), forced(hint, "constraints")
        if not isinstance(constraints, tuple):
            bound, constraints = Missing, ()
        limit = None if bound is None else substitute(reader.read(bound), {})
        variable = Variable(hint, hint.__name__, limit, tuple(map(reader.read, constraints)))
        self.failures += reader.failures
        return variable

    def _alias(self, alias: Any, args: tuple[Any, ...]) -> Type:
        reader, written = self._inside(alias), alias.__type_params__
        for start, parameter in enumerate(written):
            if isinstance(parameter, typing.TypeVarTuple) and args:
                end = len(args) - len(written[start + 1 :])
                reader._packs = {parameter: self._tuple(args[start:end])}
                args = (*args[:start], Any, *args[end:])
        params = tuple(map(reader.read, written))
        given = with_defaults(written, tuple(map(self.read, args)))
        body = self._define(
            alias, alias.__name__, params, given, lambda: reader.read(forced(alias, "value"))
        )
        self.failures += reader.failures
        return body

    def _define(
        self,
        key: object,
        name: str,
        params: tuple[Type, ...],
        args: tuple[Type, ...],
        read_body: abc.Callable[[], Type],
    ) -> Type:
        """Read something that may name itself, leaving an `Alias` where it does."""
        if definition := self._open.get(key):
            # The same text may mean something else in another place.
            return Alias(definition if isinstance(key, str) else key, name, args, definition)
        definition = self._open[key] = Definition(params, ANY)
        body = read_body()
        del self._open[key]
        if isinstance(body, Union | Alias):
            # `A = int | A` adds nothing to `int`, and could not be unfolded.
            options = body.options if isinstance(body, Union) else (body,)
            kept = [o for o in options if not (isinstance(o, Alias) and o.definition is definition)]
            body = union(kept or [ANY])
        definition.body = body
        return specialize(body, dict(zip(params, args, strict=False))) if params else body

    def _inside(self, alias: Any) -> "Reader":
        """A reader for the value of `alias`."""
        reader = self._beside(alias)
        reader.own = {alias.__name__: alias, **{p.__name__: p for p in alias.__type_params__}}
        reader._open = self._open
        return reader

    def _beside(self, owner: object) -> "Reader":
        """A reader for what was written where `owner` was defined."""
        return Reader(module_names(owner), ChainMap(self.own, self.scope, self.module))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _plain(cls: type) -> Type:
    """One `Instance` for a module's class, so that its fields are read once."""
    return Instance(cls)
