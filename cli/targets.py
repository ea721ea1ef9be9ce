"""From a TARGET on the command line to a graph, and to the store of its runs."""

import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ..compose import CompileError, Diagnostic, GraphWarning, Runnable
from ..compose.checkpoint import PostgresCheckpointer, SqliteCheckpointer
from ..compose.errors import suggest
from ..compose.internal import Compilable, has_lasting_store
from .messages import UsageError

PARTS = ("model", "tools", "nodes")
_FORMS = "a YAML or JSON file, or a Python graph as file.py:name or module:name"


@dataclass
class Target:
    """A graph as the command line names it, with the options that supply its parts."""

    text: str
    parts_file: Path | None = None
    model: str | None = None
    base_url: str | None = None
    max_tokens: int | None = None
    out_dir: Path | None = None
    # Targets that share this import a file once, so their graphs share its stores and limits.
    imported: dict[Path, ModuleType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_file = os.path.exists(self.text) and not self.text.lower().endswith(".py")
        _, colon, name = self.text.rpartition(":")
        if not (self.is_file or (colon and name.isidentifier())):
            problem = "names no graph" if os.path.exists(self.text) else "does not exist"
            raise UsageError(f"{self.text} {problem}; give {_FORMS}")
        if not self.is_file and self.options():
            raise UsageError(f"{self.options()[0]} is for graph files, not for Python graphs")
        if not self.model and (self.base_url or self.max_tokens):
            raise UsageError("--base-url and --max-tokens need --model")

    def options(self) -> list[str]:
        """The options that give the same graph again. A URL that may hold a secret is left out."""
        url = "URL" if {"@", "?"}.intersection(self.base_url or "") else self.base_url
        given: dict[str, object] = {"--with": self.parts_file, "--out-dir": self.out_dir}
        given |= {"--model": self.model, "--base-url": url, "--max-tokens": self.max_tokens}
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    @property
    def files(self) -> list[Path]:
        """The files that the command line names for it."""
        where = self.text if self.is_file else self.text.rpartition(":")[0]
        named = [Path(where)] if self.is_file or where.lower().endswith(".py") else []
        return [*named, self.parts_file] if self.parts_file else named

    @cached_property
    def graph(self) -> Compilable[Any, Any] | Runnable[Any, Any]:
        if not self.is_file:
            return self._python_graph()
        from ..spec import load

        return load(self.text, out_dir=self.out_dir or ".", **self._parts)

    def diagnostics(self) -> list[Diagnostic]:
        found = []
        if self.is_file:
            from ..spec import validate

            found = validate(self.text)
            if not self.parts_file:
                return found
        try:
            found += self.graph.describe().diagnostics
        except CompileError as error:
            found += error.diagnostics
        return list(dict.fromkeys(found))

    @cached_property
    def summary(self) -> dict[str, Any]:
        if not self.is_file:
            return self.graph.describe().to_dict()
        from ..spec.summary import summarize

        return summarize(self.text)

    @property
    def has_own_store(self) -> bool:
        """One in memory does not count, as the next command could not read it."""
        return isinstance(self.graph, Runnable) and has_lasting_store(self.graph)

    @property
    def store_path(self) -> Path:
        if self.is_file:
            return Path(".edgewise", f"{self.summary['id']}.db")
        module, name = self.text.rsplit(":", 1)
        if module.lower().endswith(".py"):  # as `import` would name it from here
            path = Path(module).resolve().with_suffix("")
            inside = path.is_relative_to(Path.cwd())
            module = ".".join(path.relative_to(Path.cwd()).parts) if inside else path.name
        return Path(".edgewise", f"{module}.{name}.db")

    @contextmanager
    def stored(self, dsn: str | None = None) -> Iterator[Runnable[Any, Any]]:
        """The graph with its own checkpointer, or else with the one at `dsn` or `store_path`."""
        if self.has_own_store:
            assert isinstance(self.graph, Runnable)
            yield self.graph
            return
        from .storing import with_store

        with PostgresCheckpointer(dsn) if dsn else SqliteCheckpointer(self.store_path) as store:
            yield with_store(self.graph, store)

    @property
    def asks_for_store(self) -> bool:
        """Whether the graph itself names a checkpointer that outlasts the command."""
        if self.is_file:
            return self.summary.get("checkpointer") not in (None, False, "memory")
        return self.has_own_store

    def drawable(self) -> object:
        """The graph, or what there is of a faulty file; None if that is nothing."""
        if not self.is_file:
            return self.graph
        from ..spec.summary import sketch

        return sketch(self.text)

    @property
    def has_runs(self) -> bool:
        return self.has_own_store or self.store_path.exists()

    @cached_property
    def _parts(self) -> dict[str, Any]:
        parts = {}
        if self.parts_file:
            module = self.module_at(self.parts_file)
            parts = {name: getattr(module, name) for name in PARTS if hasattr(module, name)}
            if not parts:
                raise UsageError(f"{self.parts_file} defines none of {', '.join(PARTS)}")
        if self.model:
            from ..components import ChatOptions, OpenAIChat

            options = ChatOptions(max_tokens=self.max_tokens)
            parts["model"] = OpenAIChat(self.model, base_url=self.base_url, options=options)
        return parts

    def _python_graph(self) -> Compilable[Any, Any] | Runnable[Any, Any]:
        where, name = self.text.rsplit(":", 1)
        is_path = where.lower().endswith(".py")
        names = vars(self.module_at(Path(where)) if is_path else _import_module(where))
        graphs = {key: it for key, it in names.items() if isinstance(it, Compilable | Runnable)}
        if name not in graphs:
            problem = f"{where} has no builder or Runnable named {name!r}"
            raise UsageError(f"{problem}; {suggest(name, graphs)}")
        return graphs[name]

    def module_at(self, path: Path) -> ModuleType:
        if (key := path.resolve()) not in self.imported:
            self.imported[key] = _import_file(path)
        return self.imported[key]


@contextmanager
def opened_by_name(
    targets: Iterable[Target],
    open_graph: Callable[[Target], AbstractContextManager[Runnable[Any, Any]]],
) -> Iterator[dict[str, Runnable[Any, Any]]]:
    """The graphs of several targets, each under its name, with their stores open in the block."""
    graphs: dict[str, Runnable[Any, Any]] = {}
    sources: dict[str, str] = {}
    with ExitStack() as stack:
        for target in targets:
            app = stack.enter_context(open_graph(target))
            if app.name in graphs:
                problem = f"two graphs are named {app.name!r}"
                hint = f"give each its own {'id' if target.is_file else 'name='}"
                raise UsageError(f"{problem}; {hint} ({sources[app.name]} and {target.text})")
            graphs[app.name], sources[app.name] = app, target.text
        yield graphs


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is no module; give {_FORMS}")
    try:
        with _importing(Path.cwd()):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {name}; give {_FORMS}") from None
        raise


def _import_file(path: Path) -> ModuleType:
    # A stored value names its class by module, so the file gets the name that `import` gives it.
    name = f"_{path.stem}" if path.stem in {*sys.stdlib_module_names, "edgewise"} else path.stem
    found = importlib.util.spec_from_file_location(name, path.absolute())
    if not (path.is_file() and found and found.loader):
        raise UsageError(f"there is no Python file {path}")
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        with _importing(path.absolute().parent):
            found.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)  # or another target would import the half that ran
        raise
    return module


@contextmanager
def _importing(folder: Path) -> Iterator[None]:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphWarning)  # reported as diagnostics
        yield
