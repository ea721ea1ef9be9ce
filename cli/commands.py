"""The commands and their arguments. What only some of them need is imported there."""

import io
import json
import math
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from sys import maxsize
from types import ModuleType
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..compose import EdgewiseError, GraphWarning, RunError, Snapshot
from ..compose.errors import nearest
from .messages import FAILED, WRONG_USAGE, UsageError, explain, printable, say
from .reports import print_report
from .targets import Target

_TARGET = "A YAML or compiled JSON file, or a Python graph as file.py:name or module:name."

Name = Annotated[str, Argument(metavar="TARGET", help=_TARGET)]
Names = Annotated[list[str], Argument(metavar="TARGET...", help=_TARGET)]
With = Annotated[
    Path | None, Option("--with", help="A Python file that defines model, tools or nodes.")
]
Model = Annotated[str | None, Option(help="A model at an OpenAI-compatible endpoint.")]
BaseUrl = Annotated[str | None, Option(help="That endpoint; by default $OPENAI_BASE_URL.")]
MaxTokens = Annotated[int | None, Option(min=1, help="The most tokens in a reply of --model.")]
MaxSteps = Annotated[int | None, Option(min=1, help="The most steps of a graph with loops.")]
OutDir = Annotated[Path | None, Option(file_okay=False, help="The folder for artifacts.")]
Out = Annotated[Path | None, Option(dir_okay=False, help="Write to this file.")]

cli = typer.Typer(
    help="Validate, draw, run, resume, evaluate, serve and debug graphs.\n\n"
    "Exit status: 0 success, 1 invalid graph or failed run, 2 wrong usage, 3 paused.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command on `arguments`, or on those of this process, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The encoding that a locale gives a file or a pipe may not hold every character.
        is_chosen = sys.stdout is not sys.__stdout__ or "PYTHONIOENCODING" in os.environ
        encoding = None if is_chosen or sys.stdout.isatty() else "utf-8"
        with suppress(OSError):  # it seeks, which fails if a file has since become a terminal
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GraphWarning)  # reported as diagnostics
            cli(arguments, prog_name="edgewise")
    except Exception as error:
        say(f"error: {explain(error)}")
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)


@cli.command()
def validate(
    names: Names,
    format: Annotated[Literal["text", "json"], Option(help="json: one object a line.")] = "text",
    parts: With = None,
) -> None:
    """Check graphs, and list their errors and warnings."""
    targets = [Target(name, parts) for name in names]
    valid = [print_report(target, as_json=format == "json") for target in targets]
    raise typer.Exit(0 if all(valid) else FAILED)


def _check(target: Target, status: int = FAILED) -> None:
    """Print the graph's diagnostics, and stop if any is an error."""
    found = target.diagnostics()
    for each in found:
        say(each)
    if any(each.severity == "error" for each in found):
        raise typer.Exit(status)


@cli.command()
def compile(name: Name, out: Out = None) -> None:
    """Write a graph as JSON. That of a YAML file runs as it is; a Python graph is described."""
    from ..spec.syntax import MAX_BYTES

    _check(target := Target(name))
    if out and target.is_file and out.exists() and out.samefile(name):
        raise UsageError(f"--out {out} would replace the graph file itself; name another file")
    text = json.dumps(target.summary, indent=2) + "\n"
    if target.is_file and len(text) > MAX_BYTES:
        problem = f"its JSON has {len(text):,} bytes, and a graph file may have {MAX_BYTES:,}"
        raise EdgewiseError(f"cannot compile {name}: {problem}; run the YAML file itself")
    _put(text, out)


def _put(text: str, out: Path | None) -> None:
    if out is None:
        print(text, end="")
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8", newline="\n")


@cli.command()
def run(
    name: Name,
    text: Annotated[str, Argument(metavar="INPUT", help="Text, or JSON; - reads standard input.")],
    thread_id: Annotated[str | None, Option(help="Store the run under this id.")] = None,
    out_dir: OutDir = None,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
    max_steps: MaxSteps = None,
    store: Annotated[bool | None, Option(help="By default, only if it pauses or fails.")] = None,
) -> None:
    """Run a graph, and print its output."""
    from .running import Run
    from .values import parse_input, read_input

    _check(target := Target(name, parts, model, base_url, max_tokens, out_dir))
    if store is False and (thread_id or target.has_own_store):
        raise UsageError("--no-store is for a run without a --thread-id or a checkpointer")
    text = read_input(text)
    with closing(Run(target, thread_id, max_steps)) as current:
        if store is False:
            current.keep_nothing()
        elif store or thread_id or target.asks_for_store:
            current.keep_on_disk()
        else:
            current.keep_in_memory()
        status = current.finish(
            {"task": text} if target.is_file else parse_input(current.app, text)
        )
        # An answer that was cut off fails the command, though its run has nothing left to resume.
        if current.thread_id and not thread_id and (not status or current.status() == "finished"):
            current.app.sync.threads.delete(current.thread_id)
    raise typer.Exit(status)


@cli.command()
def resume(
    name: Name,
    thread_id: Annotated[str, Option(help="The stored run.")],
    answer: Annotated[
        str | None, Option(metavar="JSON", help="The answer to its question.")
    ] = None,
    question: Annotated[str | None, Option(metavar="ID", help="Which of several.")] = None,
    update: Annotated[str | None, Option(metavar="JSON", help="State fields to change.")] = None,
    out_dir: OutDir = None,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
    max_steps: MaxSteps = None,
) -> None:
    """Go on from a pause or a failure."""
    from .running import Run
    from .values import parse_option

    value, changes = parse_option("--answer", answer), parse_option("--update", update or "{}")
    if not isinstance(changes, dict):
        raise UsageError("""--update takes a JSON object, such as '{"draft": "new text"}'""")
    if question and answer is None:
        raise UsageError("--question needs --answer")
    _check(target := Target(name, parts, model, base_url, max_tokens, out_dir))
    now = _snapshot(target, thread_id)
    with closing(Run(target, thread_id, max_steps)) as current:
        current.keep_on_disk()
        raise typer.Exit(current.resume(now, question, value, changes))


def _snapshot(target: Target, thread_id: str) -> Snapshot:
    from .storing import find_thread

    hint = "no runs are stored there"
    if target.has_runs:
        with target.stored() as app:
            if found := find_thread(app, thread_id):
                return found
            if close := nearest(thread_id, [newest.id for newest in app.sync.threads.search()]):
                hint = f"did you mean {close!r}?"
            else:
                hint = f"{shlex.join(['edgewise', 'threads', target.text])} lists those that exist"
    where = "its checkpointer" if target.has_own_store else target.store_path
    raise UsageError(f"there is no thread {thread_id!r} in {where}; {hint}")


@cli.command()
def threads(
    name: Name,
    status: Annotated[
        Literal["running", "paused", "failed", "cancelled", "finished"] | None,
        Option(help="List only the runs that have this status."),
    ] = None,
    parts: With = None,
) -> None:
    """List a graph's stored runs and their open questions."""
    from .questions import question

    target, ids, exit_status = Target(name, parts), [], 0
    if target.has_runs:
        with target.stored() as app:
            if status:
                ids = sorted(
                    each.id for each in app.sync.threads.search(None, status, limit=maxsize)
                )
            else:
                ids = app.sync.threads.list()
            for thread_id in ids:
                try:
                    now = app.sync.threads.get(thread_id)
                except RunError as error:  # one damaged thread does not hide the others
                    say(f"error: {thread_id}: {error}")
                    exit_status = FAILED
                    continue
                lines = [f"  {asked.id}  {question(asked)}" for asked in now.interrupts]
                print(printable("\n".join([f"{thread_id}  {now.status}", *lines])))
    if not ids:
        where = "its checkpointer" if target.has_own_store else target.store_path
        say(f"no {f'{status} ' if status else ''}runs are stored in {where}")
    raise typer.Exit(exit_status)


@cli.command("eval")
def evaluate(
    name: Name,
    cases: Annotated[Path, Argument(metavar="CASES", help="A .jsonl, .yaml or .csv file.")],
    scorers: Annotated[
        Path | None, Option(help="A Python file that defines scorers; by default, equals.")
    ] = None,
    out: Annotated[Path | None, Option(dir_okay=False, help="Save the report here.")] = None,
    baseline: Annotated[Path | None, Option(help="A saved report to compare with.")] = None,
    limit: Annotated[int, Option(min=1, help="The most runs at a time.")] = 8,
    repeat: Annotated[int, Option(min=1, help="How often to run each case.")] = 1,
    out_dir: OutDir = None,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
) -> None:
    """Run a graph on a file of cases, and print its scores.

    Exit status: 0 done, 1 a score is significantly worse than the baseline, 2 any error,
    130 stopped by Ctrl-C, which keeps the finished cases.
    """
    from .evaluating import evaluate_target

    try:
        _check(target := Target(name, parts, model, base_url, max_tokens, out_dir), WRONG_USAGE)
        status = evaluate_target(
            target,
            cases,
            scorers_file=scorers,
            out=out,
            baseline_file=baseline,
            limit=limit,
            repeat=repeat,
        )
    except (typer.Exit, KeyboardInterrupt):
        raise
    except BaseException as error:  # A script must be able to tell a fault from a worse score.
        raise UsageError(explain(error)) from None
    raise typer.Exit(status)


@cli.command()
def draw(
    name: Name,
    out: Annotated[Path | None, Option(dir_okay=False, help="A .mmd, .md, .svg or .png.")] = None,
    thread_id: Annotated[str | None, Option(help="Mark how far this run has come.")] = None,
    direction: Literal["TD", "LR", "BT", "RL"] = "TD",
    depth: Annotated[int | None, Option(min=0, help="Levels of subgraphs to open.")] = None,
    types: Annotated[bool, Option(help="Show types on the edges.")] = True,
    parts: With = None,
) -> None:
    """Draw a graph in the terminal or into a file."""
    from ..visualize import render, to_mermaid, to_text

    kind = out and out.suffix.lower()
    if kind not in (None, ".mmd", ".md", ".svg", ".png"):
        raise UsageError(f"cannot draw into {out}; end its name in .mmd, .md, .svg or .png")
    target = Target(name, parts)
    options: dict[str, Any] = {"direction": direction, "depth": depth, "types": types}
    if thread_id:
        options["run"] = _snapshot(target, thread_id)
    if graph := target.drawable():
        if out is None:
            print(to_text(graph, **options))
        elif kind in (".svg", ".png"):
            render(graph, out, **options)
        else:
            text = to_mermaid(graph, **options)
            _put(f"```mermaid\n{text}```\n" if kind == ".md" else text, out)
    _check(target)


@cli.command()
def worker(
    names: Names,
    queue: Annotated[str, Option(help="The Temporal task queue to serve.")] = "edgewise",
    address: Annotated[
        str | None, Option(help="Temporal's; by default $TEMPORAL_ADDRESS, or localhost:7233.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="The most runs at a time.")] = 100,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
) -> None:
    """Serve graphs to remote callers, each under its name, until SIGTERM or Ctrl-C.

    A graph without a checkpointer of its own uses the database at $EDGEWISE_POSTGRES.
    """
    from .working import work

    work(_checked_targets(names, parts, model, base_url, max_tokens), address, queue, limit)


def _checked_targets(
    names: list[str],
    parts: Path | None,
    model: str | None,
    base_url: str | None,
    max_tokens: int | None,
    out_dir: Path | None = None,
) -> list[Target]:
    targets = _targets(names, parts, model, base_url, max_tokens, out_dir)
    for target in targets:
        _check(target)
    return targets


def _targets(
    names: list[str],
    parts: Path | None,
    model: str | None,
    base_url: str | None,
    max_tokens: int | None,
    out_dir: Path | None,
) -> list[Target]:
    """Several targets. If some are graph files, the options are for those alone."""
    imported: dict[Path, ModuleType] = {}
    has_files = any(Target(name).is_file for name in names)
    return [
        Target(name, parts, model, base_url, max_tokens, out_dir, imported)
        if Target(name).is_file or not has_files
        else Target(name, imported=imported)
        for name in names
    ]


@cli.command()
def serve(
    names: Names,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, Option(help="What clients must send; by default $EDGEWISE_TOKEN.")
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Listen beyond loopback without a token.")
    ] = False,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allowed-host", help="A name by which clients reach the server; repeatable."),
    ] = None,
    grace: Annotated[float, Option(min=0, help="Seconds that runs get to stop.")] = 25,
    store: Annotated[bool, Option(help="Store runs, so that they can pause.")] = True,
    out_dir: OutDir = None,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
) -> None:
    """Serve graphs over HTTP, each under its name, until SIGTERM or Ctrl-C."""
    from . import serving
    from .listening import Address, choose_token

    if not math.isfinite(grace):
        raise UsageError(f"--grace takes a number of seconds, not {grace}")
    address, secret = Address.look_up(host, port), choose_token(token, no_auth)
    if not (address.is_loopback or secret or no_auth):
        problem = f"anyone who reaches {host} could run these graphs and read their threads"
        hint = "set EDGEWISE_TOKEN or --token, or give --no-auth if something else checks callers"
        raise UsageError(f"{problem}; {hint}")
    targets = _checked_targets(names, parts, model, base_url, max_tokens, out_dir)
    if not store and any(target.has_own_store for target in targets):
        raise UsageError("--no-store is for graphs without a checkpointer")
    serving.serve(
        targets, address, token=secret, allowed_hosts=allowed_hosts, grace=grace, store=store
    )


@cli.command()
def dev(
    names: Names,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8100,
    open_browser: Annotated[bool, Option("--open/--no-open", help="Open a browser.")] = True,
    out_dir: OutDir = None,
    parts: With = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_tokens: MaxTokens = None,
) -> None:
    """Debug graphs in the browser, and reload them at each save, until Ctrl-C."""
    from .developing import develop

    distinct = list(dict.fromkeys(names))
    develop(_targets(distinct, parts, model, base_url, max_tokens, out_dir), port, open_browser)


@cli.command()
def schema() -> None:
    """Print the JSON Schema of graph files, for editors."""
    from ..spec.summary import json_schema

    print(json.dumps(json_schema(), indent=2))


@cli.command()
def doctor() -> None:
    """Show versions, the installed extras, and how to get the others."""
    from .doctor import show_versions

    show_versions()
