"""`compile(replace=)`: copies of the graphs on the way to each node, with another in its place.

What no path leads through is shared with the original, and the original is never changed.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..control import as_path
from ..errors import CompileError, Path, show_path, suggest
from ..types import is_mock, real_attribute
from .blueprint import Blueprint, EachBlueprint, NodeSpec, Site, site_of
from .checks.report import Report
from .lower.functions import METHODS
from .lower.graphs import Builder, Compiled, Detached, default_name

FALLBACK = "fallback"


@dataclass(frozen=True, slots=True)
class Replacements:
    """Those of the node at `path` and of what is in it. The paths of `fakes` start there."""

    fakes: Mapping[Path, object]
    site: Site
    report: Report
    path: Path = ()

    @classmethod
    def read(cls, given: object) -> Replacements:
        """Return the replacements that `replace=` asks for."""
        if not isinstance(given, Mapping):
            raise TypeError(f'replace is {given!r:.60}: give a dict, as in {{"model": fake}}')
        fakes: dict[Path, object] = {}
        for where, fake in given.items():
            if not (path := as_path(where)):
                raise ValueError("replace has an empty path: name a node of the graph")
            if path in fakes:
                raise ValueError(f"replace names {show_path(path)} twice: keep one of them")
            fakes[path] = fake
        return cls(fakes, site_of(*fakes.values()), Report())

    def __bool__(self) -> bool:
        return bool(self.fakes)

    @property
    def is_whole(self) -> bool:
        """Whether the node itself is replaced, and not only parts of it."""
        return () in self.fakes

    def of(self, name: str) -> Replacements:
        """Return those of the node `name` inside this one."""
        fakes = {path[1:]: fake for path, fake in self.fakes.items() if path[:1] == (name,)}
        return replace(self, fakes=fakes, path=(*self.path, name))

    def refuse(self, code: str, message: str, hint: str) -> None:
        """Report a fault of this node's replacement."""
        self.report.path = self.path
        self.report.add(None, self.site.location, code, message, hint)

    def expect(self, names: Collection[str]) -> None:
        """Report each path that leads to none of `names`, which are the nodes inside this one."""
        for name in dict.fromkeys(path[0] for path in self.fakes if path):
            if name not in names:
                message = f"{show_path(self.path)} has no node {name!r} to replace"
                self.of(name).refuse("UNKNOWN_NODE", message, suggest(name, names))

    def apply(self, node: object) -> Any:
        """Return what takes the place of `node`: its replacement, or a copy that holds some."""
        if not self:
            return node
        if self.is_whole:
            if inner := next(filter(None, self.fakes), None):
                message = f"{show_path(self.path)} is replaced, and so is {show_path(inner)} in it"
                self.refuse("BAD_OPTION", message, "keep one of them")
            return self.fakes[()]
        if isinstance(node, Compiled) and not is_mock(node):
            return self._recompiled(node)
        if blueprint := _blueprint_of(node):
            assert isinstance(node, Builder)
            return Detached(node, self._rewritten(blueprint))
        self.expect(())
        return node

    def apply_with_fallback(self, node: object, fallback: object) -> tuple[Any, Any]:
        """Return what takes the place of `node`, and of its `fallback`, which may be None."""
        if fallback is None or not self:
            return self.apply(node), fallback
        backup = self.of(FALLBACK)
        if backup and (self.is_whole or FALLBACK not in _names_in(node)):
            own = {path: fake for path, fake in self.fakes.items() if path[:1] != (FALLBACK,)}
            return replace(self, fakes=own).apply(node), backup.apply(fallback)
        # Or a fake that fails would have a real model answer for it, and nobody would notice.
        is_dropped = not _is_function(fallback) or fallback == node
        return self.apply(node), None if is_dropped else fallback

    def _recompiled(self, app: Compiled) -> Compiled:
        faults = len(self.report.found)
        node = self.apply(app._spec.node)
        if len(self.report.found) > faults:
            return app
        try:
            return app._around(node)
        except CompileError as error:
            self.adopt(error)
            return app

    def adopt(self, error: CompileError) -> None:
        """Report the faults of a graph that was compiled by itself, as lying inside this node."""
        for fault in error.diagnostics:
            self.report.found[replace(fault, path=(*self.path, *fault.path))] = None

    def _rewritten(self, old: Blueprint | EachBlueprint) -> Blueprint | EachBlueprint:
        if isinstance(old, EachBlueprint):
            name = old.name or default_name(old.node)
            self.expect([name])
            node = self.of(name).apply(old.node)
            return replace(old, node=node, name=name, site=self._with_scope(old.site))
        if old.remake:
            made: Builder = old.remake(self)
            return made._blueprint()
        self.expect([spec.name for spec in old.nodes])
        return replace(old, nodes=[self.of(spec.name)._spec(spec) for spec in old.nodes])

    def _spec(self, spec: NodeSpec) -> NodeSpec:
        if not self:
            return spec
        node, fallback = self.apply_with_fallback(spec.node, spec.options.get(FALLBACK))
        # Whatever is or holds a fake must neither read nor write the real node's entries.
        dropped = {"cache", FALLBACK} | ({"share_state"} if _is_function(node) else set())
        options = {key: value for key, value in spec.options.items() if key not in dropped}
        if fallback is not None:
            options[FALLBACK] = fallback
        return NodeSpec(spec.name, node, options, self._with_scope(spec.site))

    def _with_scope(self, site: Site) -> Site:
        """Return `site` with the local names that a replacement's annotations may use."""
        scopes: list[Any] = [scope for scope in (self.site.scope, site.scope) if scope]
        return Site(site.location, ChainMap(*scopes) if scopes else None)


def _blueprint_of(node: object) -> Blueprint | EachBlueprint | None:
    if is_mock(node):
        return None
    if isinstance(node, Compiled):
        return _blueprint_of(node._spec.node)
    has_one = isinstance(node, Builder) and type(node)._blueprint is not Builder._blueprint
    return node._blueprint() if isinstance(node, Builder) and has_one else None


def _names_in(node: object) -> list[str]:
    blueprint = _blueprint_of(node)
    if isinstance(blueprint, EachBlueprint):
        return [blueprint.name or default_name(blueprint.node)]
    return [spec.name for spec in blueprint.nodes] if blueprint else []


def _is_function(node: object) -> bool:
    return callable(node) and not any(callable(real_attribute(node, name)) for name in METHODS)
