"""The `airflow-streams` command. Results go to standard output; logs and progress to standard error."""

import gc
import io
import json
import logging
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from .config.formats import SUFFIXES
from .core.errors import ConfigError, StreamError, refusal
from .core.files import Files
from .core.spec import Database, Options, SchemaPolicy, WriteMode
from .stream import Stream

if TYPE_CHECKING:
    from .transfer.progress import Progress as RunProgress
    from .transfer.progress import Watcher

T = TypeVar("T")
app = typer.Typer(
    help="Move tables between databases. Exit status: 0 done, 1 refused or failed, 2 wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, passwords among them
)

File = Annotated[Path, typer.Argument(help="A stream file, a load.yaml or a SeaTunnel job.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Moment = Annotated[str | None, typer.Option(help="For tables with a window: an ISO date or time.")]
FullRefresh = Annotated[list[str] | None, typer.Option(help="Read this table afresh, and reset its cursor.")]
End = Annotated[str | None, typer.Option(help="In place of the file's, as copy takes it. A load.yaml needs it.")]
Tables = Annotated[list[str] | None, typer.Option("--table", "-t", help="A name or pattern, in place of the file's.")]
Place = Annotated[
    str,
    typer.Argument(
        help="A connection id, a URL, or the path of a SQLite file, a data file or a folder/.", show_default=False
    ),
]


@app.command("run", help="Run a stream file.")
@app.command("plan", help="Show what a run would do and destroy, and why it would be refused. Changes nothing.")
def plan_or_run(
    context: typer.Context,
    file: File,
    as_json: Json = False,
    window_start: Moment = None,
    window_end: Moment = None,
    full_refresh: FullRefresh = None,
    source: End = None,
    target: End = None,
    table: Tables = None,
) -> None:
    options = {"window_start": window_start, "window_end": window_end, "full_refresh": full_refresh}
    (_plan if context.info_name == "plan" else _run)(_read(file, source, target, tables=table, **options), as_json)


@app.command()
def copy(
    source: Place,
    target: Place,
    table: Annotated[
        list[str] | None, typer.Option("--table", "-t", help="A name or pattern. By default, all.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A name or pattern to leave out.")] = None,
    schema_policy: Annotated[str | None, typer.Option(help=", ".join(SchemaPolicy), show_default="the first")] = None,
    write_mode: Annotated[str | None, typer.Option(help=", ".join(WriteMode), show_default="the first")] = None,
    source_schema: str | None = None,
    target_schema: str | None = None,
    option: Annotated[
        list[str] | None,
        typer.Option("--set", help="Any other option, as in zero_dates=null or source.encoding=cp1252."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--plan", help="Only show the plan.")] = False,
    as_json: Json = False,
) -> None:
    """Copy tables between databases and files, with no stream file."""
    flags = {"tables": table, "exclude": exclude, "schema_policy": schema_policy, "write_mode": write_mode}
    options: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    of_files: dict[str, dict[str, Any]] = {"source": {}, "target": {}}
    with _as_usage_error():
        for text in option or ():
            key, equals, value = text.partition("=")
            if not equals:
                raise ConfigError(f"--set takes NAME=VALUE, as in {key}=true.")
            if (name := key.replace("-", "_")) in (*options, "source", "target"):
                raise ConfigError(f"{name} is given twice. Keep one.")
            role, dot, of_role = name.partition(".")
            if dot and role in of_files:
                of_files[role][of_role] = value
            else:
                options[name] = value
        places = {
            "source": _database(source, "source", source_schema, **of_files["source"]),
            "target": _database(target, "target", target_schema, **of_files["target"]),
        }
        stream = Stream(**options | places)
    (_plan if dry_run else _run)([stream], as_json)


@app.command()
def status(
    where: Annotated[str, typer.Argument(metavar="FILE | [SOURCE] TARGET", help="A stream file, or connections.")],
    target: Annotated[str | None, typer.Argument(hidden=True)] = None,
    name: Annotated[
        str | None, typer.Option(help="Only this stream. By default, all that write to the target.")
    ] = None,
    schema: Annotated[str | None, typer.Option(help="The target's schema that holds the ledger.")] = None,
    as_json: Json = False,
) -> None:
    """Show each table's last run, cursor and log position, from the target's ledger."""
    if Path(where).suffix.lower() in SUFFIXES:
        tables = [table for stream in Stream.all_from_file(where, name=name) for table in _quietly(stream.status)]
    else:
        place = _database(target or where, "target", schema)
        tables = _quietly(lambda: Stream(source=place, target=place).runner().status(None, name))
    if as_json:
        _print_json({"tables": tables})
        return
    for table in tables:
        print(table["target"] + " (created, and not finished)" * (not table["finished"]))
        if last := table["last_run"]:
            print(f"  last run  {last['ended']}  {last['run']}")
            print(f"  mode      {last['write_mode']}" + f", {last['range']}" * bool(last["range"]))
            print(f"  rows      {last['rows_read']:,} read, {last['rows_written']:,} written")
        for cursor in table["cursors"]:
            print(f"  cursor    {cursor['column']} at {cursor['position']}  ({cursor['stream']})")
        for found in table["positions"]:
            print(f"  position  {found['position']}, the source as of {found['as_of']}  ({found['stream']})")
    if not tables:
        print("The ledger records no run.")


@app.command()
def teardown(
    where: Annotated[str, typer.Argument(metavar="FILE | SOURCE TARGET", help="A stream file, or connections.")],
    target: Annotated[str | None, typer.Argument(hidden=True)] = None,
    name: Annotated[str | None, typer.Option(help="The stream's name.")] = None,
    schema: Annotated[str | None, typer.Option(help="The target's schema that holds the ledger.")] = None,
    as_json: Json = False,
) -> None:
    """Release a CDC stream's slot and publication, and forget its position. The target's rows stay."""
    if target is None:
        streams = Stream.all_from_file(where, name=name)
    else:
        with _as_usage_error():
            ends = {"source": _database(where, "source", None), "target": _database(target, "target", schema)}
            streams = [Stream(**ends, mode="cdc", name=name)]
    released = [what for stream in streams for what in _quietly(stream.teardown)]
    if as_json:
        _print_json({"released": released})
    else:
        print(f"Released: {', '.join(released)}." if released else "The target's ledger knows no such CDC stream.")


def _read(file: Path, source: str | None = None, target: str | None = None, **overrides: Any) -> list[Stream]:
    def literal(value: Any) -> Any:
        if isinstance(value, Options | Database):
            return value.rendered(literal)
        if isinstance(value, tuple):
            return tuple(map(literal, value))
        # Left as it is, `day = '{{ ds }}'` would match no row, in silence.
        if isinstance(value, str) and (template := re.search(r"\{\{\s*[a-z_][^{}]*\}\}", value)):
            raise ConfigError(f"{file}: only a DAG fills in the template {template[0]}. Write its value instead.")
        return value

    ends = {"source": source, "target": target}
    overrides |= {role: _database(given, role, None) for role, given in ends.items() if given}
    return list(map(literal, Stream.all_from_file(file, **overrides)))


def _database(given: str, role: str, schema: str | None, **of_files: Any) -> Database | Files:
    def resolve() -> Database | Files:
        from .connections import connection_id, names_files

        if not of_files and not names_files(given):
            return Database(connection_id(given, role), schema=schema)
        if schema:
            raise ConfigError(f"The {role} is files, which have no schema. Leave it out.")
        return Files(given, **of_files)

    return _quietly(resolve)


def _plan(streams: Sequence[Stream], as_json: bool) -> None:
    reviews = [_quietly(stream.plan) for stream in streams]
    if as_json:
        _print_json(_merged([review.as_dict() for review in reviews]))
    else:
        text = Text("\n\n".join(map(str, reviews)))
        styles = {
            r"ERROR|Refused.*|DESTROYS.*": "bold red",
            "warning": "yellow",
            "Ready.*": "bold green",
            r"\S.* -> .*": "bold",
        }
        for words, style in styles.items():
            text.highlight_regex(rf"(?m)^ {{0,2}}({words})", style)
        text.highlight_regex(r"(?m)^ {13}.*", "dim")
        Console(soft_wrap=True).print(text)
    if any(review.errors for review in reviews):
        raise typer.Exit(1)


def _run(streams: Sequence[Stream], as_json: bool) -> None:
    if len(streams) > 1 and (errors := [error for stream in streams for error in _quietly(stream.plan).errors]):
        raise refusal(errors)  # before the first of them writes
    with _progress_bar() as watch:
        report = _merged([_quietly(partial(stream.run, watch)) for stream in streams])
    if as_json:
        _print_json(report)
        return
    from .core.review import counted
    from .transfer.report import CHANGES, standing, summary

    width = max(len(table["target"]) for table in report["tables"])
    for table in report["tables"]:
        print(f"{table['target']:{width}}  {table['action']:8}  {summary(table)}")
    written = sum(table["rows_written"] for table in report["tables"])
    written += sum(table.get(change, 0) for table in report["tables"] for change in CHANGES)
    print(f"Done: {counted(written, 'row')} written in {report['seconds']:.2f} s. {standing(report)}".strip())


def _merged(results: Sequence[Any]) -> dict[str, Any]:
    joins: dict[str, Callable[[Any, Any], Any]] = {"position": "{}, {}".format, "lag_seconds": max}
    return {key: reduce(joins.get(key, add), (result[key] for result in results)) for key in results[0]}


def _print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def _quietly(work: Callable[[], T]) -> T:
    """Airflow logs to standard output from the moment that it is imported."""
    with redirect_stdout(sys.stderr):
        try:
            gc.disable()  # the import makes many objects and no garbage
            import airflow  # noqa: F401

            gc.freeze()
            gc.enable()
            logging.getLogger().setLevel(logging.WARNING)
            return work()
        except KeyboardInterrupt:
            raise StreamError("The run was stopped. What it had not committed is rolled back.") from None


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        _fail(error, 2)


def _fail(error: StreamError, status: int) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(status)


@contextmanager
def _progress_bar() -> "Iterator[Watcher | None]":
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(
        BarColumn(16), TextColumn("{task.description}", markup=False), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("Connecting", total=None)

        def watch(progress: "RunProgress") -> None:
            bar.tasks[0].total = progress.expected and max(progress.expected, progress.rows)
            bar.update(task, description=str(progress), completed=progress.rows)

        yield watch


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the progress bar stands in for it while it shows.
        print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


def main() -> None:
    log = logging.getLogger(__package__)
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not fail a committed run
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except StreamError as error:
        _fail(error, 1)
