"""In a child of `edgewise dev`: load the graphs, report the files that they read, and serve."""

import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType

from ..compose import CompileError, GraphDescription, GraphWarning, Runnable
from ..compose.errors import needs_extra
from ..compose.internal import Compilable
from ..spec.summary import files_of
from .dev_messages import SLOW_SECONDS, Job, Loading, Named, Ready, Slow, Watch
from .messages import UsageError, explain, is_users_file, say
from .saves import stamp_of
from .targets import Target

with needs_extra("debugger", "edgewise dev"):
    from ..debugger.app import create_debugger
    from ..debugger.graphs import Loaded
    from ..serve.server import serve_until_stopped

_GRACE = 0.5  # seconds in which a run can pause before a reload cancels it


def debug(job: Job, pipe: Connection) -> None:
    lock = threading.Lock()  # A node may import a module in any thread.

    def tell(message: object) -> None:
        with lock:
            pipe.send(message)

    def watch(file: Path) -> None:
        tell(Watch(file.absolute(), stamp_of(file)))

    _watch_imports(watch)
    warnings.simplefilter("ignore", GraphWarning)  # shown as diagnostics
    slow = threading.Timer(SLOW_SECONDS - 1, lambda: tell(Slow(_main_stack())))
    slow.start()
    with ExitStack() as stores, redirect_stdout(sys.stderr):  # what nodes print
        found = {}
        for target in job.targets:
            if failure := job.failures.get(target.text):
                found[target.text] = Loaded("", traceback=failure)
            else:
                tell(Loading(target.text))
                found[target.text] = _load(target, stores, watch)
        tell(Loading(None))
        slow.cancel()
        named = _with_names(found, job.names)
        tell(Named({text: each.name for text, each in named.items() if each.description}))
        port = job.listener.getsockname()[1]
        api = create_debugger(list(named.values()), token=job.token, port=port)
        tell(Ready())
        pipe.recv()
        serve_until_stopped(api, job.listener, _GRACE)


def _watch_imports(watch: Callable[[Path], None]) -> None:
    """Report each of the user's modules before it is read, and read it from its source.

    Cached bytecode is dated in whole seconds, so it would hide a second save of the same length.
    """
    from_cache = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if not is_users_file(self.path):
            return from_cache(self, fullname)
        watch(Path(self.path))
        return self.source_to_code(self.get_data(self.path), self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _load(target: Target, stores: ExitStack, watch: Callable[[Path], None]) -> Loaded:
    """Load as much of a target as there is. The name of the result is that of its graph, if any."""
    try:
        if target.is_file:
            for file in files_of(target.text):
                watch(Path(file))
        try:
            app = stores.enter_context(target.stored())
        except CompileError as error:
            say(f"error: {target.text}: {str(error).splitlines()[0]}; see the page")
            return _miswired(target, error)
        described = app.describe()
        diagnostics = tuple(target.diagnostics()) if target.is_file else described.diagnostics
        return Loaded(app.name, app, described, diagnostics)
    except BaseException as error:  # `sys.exit()` too
        if isinstance(error, ModuleNotFoundError) and error.name:
            for folder in filter(is_users_file, sys.path):  # The user may write it next.
                module = Path(folder, *error.name.split("."))
                watch(module.with_name(f"{module.name}.py"))
                watch(module / "__init__.py")
        say(f"error: {target.text}: {explain(error)}")
        return Loaded("", traceback=_traceback(error))


def _miswired(target: Target, error: CompileError) -> Loaded:
    builder = target.drawable() if target.is_file else _builder_in(error)
    if not isinstance(builder, Compilable | Runnable):
        text = None if target.is_file else _traceback(error)
        return Loaded("", diagnostics=tuple(error.diagnostics), traceback=text)
    described: GraphDescription = builder.describe()
    # The error has only errors, but among them those that depend on a store or on a file's text.
    others = target.diagnostics() if target.is_file else described.diagnostics
    diagnostics = tuple(dict.fromkeys([*error.diagnostics, *others]))
    return Loaded(described.name, None, replace(described, diagnostics=diagnostics), diagnostics)


def _builder_in(error: CompileError) -> object:
    """Return what was being compiled. If a module did that, no name may be bound to it yet."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    compiling = (each for each in reversed(frames) if each.f_code is Runnable.__init__.__code__)
    return next((frame.f_locals["node"] for frame in compiling), None)


def _with_names(found: dict[str, Loaded], before: dict[str, str]) -> dict[str, Loaded]:
    """Give each target a name of its own. A broken one keeps its name, and so its address."""
    named: dict[str, Loaded] = {}
    sources: dict[str, str] = {}
    # Sound graphs choose first, and among them those that had their names before.
    for text in sorted(found, key=lambda it: (not found[it].app, found[it].name != before.get(it))):
        loaded = found[text]
        if loaded.app and loaded.name in sources:
            problem = f"{text} and {sources[loaded.name]} are both named {loaded.name!r}"
            say(problem := f"{problem}; give each its own name=, or id in a graph file")
            loaded = replace(loaded, app=None, traceback=problem)
        given = loaded.name if loaded.app else before.get(text) or loaded.name
        wanted = _for_address(given) or _for_address(_name_in(text)) or "graph"
        name, number = wanted, 1
        while name in sources:
            name = f"{wanted}-{(number := number + 1)}"
        named[text], sources[name] = replace(loaded, name=name), text
    return {text: named[text] for text in found}


def _for_address(name: str) -> str:
    """Return what is left of a name as a part of a URL's path, under which a graph is served."""
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).lstrip(".-")[:120]


def _name_in(target: str) -> str:
    """Return a name for a graph that has never loaded, such as `desk.app` for src/desk.py:app."""
    return Path(target).name.replace(".py:", ".").replace(":", ".")


def _traceback(error: BaseException) -> str:
    """Return the traceback from the user's first line on."""
    if isinstance(error, UsageError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack = _from_users_code(report.stack)
    return "".join(report.format())


def _main_stack() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return "".join(_from_users_code(traceback.extract_stack(frame)).format())


def _from_users_code(stack: traceback.StackSummary) -> traceback.StackSummary:
    kept: list[traceback.FrameSummary] = []
    for frame in stack:
        is_importing = frame.filename == __file__ or frame.filename.startswith("<frozen ")
        if is_users_file(frame.filename) or (kept and not is_importing):
            kept.append(frame)
    return traceback.StackSummary.from_list(kept)
