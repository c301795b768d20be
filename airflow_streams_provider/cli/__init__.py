"""The `airflow-streams` command. Results go to standard output; logs and progress to standard error."""

import io
import logging
import re
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from ..config.formats import SUFFIXES, file_name
from ..core.errors import ConfigError, StreamError
from ..core.files import Files
from ..core.modes import WriteMode
from ..core.options import Options
from ..core.places import Database
from ..core.policies import SchemaPolicy
from ..core.secrecy import HIDDEN, is_plain, path_holds_secret
from ..page.outcome import Command
from ..stream import Stream
from .settings import read_settings
from .terminal import Stderr, as_usage_error, fail, quietly
from .usage import DiscreetGroup
from .work import do, print_json

app = typer.Typer(
    help="Move tables between databases. Exit status: 0 done or equal, 1 refused, failed or different, 2 wrong usage.",
    cls=DiscreetGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, passwords among them
)


def _page(given: str | None) -> Path | None:
    if given is None:
        return None
    if "://" in given or path_holds_secret(given):
        raise ConfigError("--html takes a path on this machine. For a store, use the option report_to.")
    path = Path(given)
    if path.suffix.lower() not in (".html", ".htm"):  # so that a slip overwrites no data
        raise ConfigError("--html takes a name that ends in .html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.unlink()  # an earlier page must not pass for this command's
    except OSError as error:
        raise ConfigError(f"The page that --html names can't be written: {error.strerror}.") from None
    return path


Html = Annotated[str | None, typer.Option(help="Also write the result as a page, to this file.", metavar="PATH")]
File = Annotated[str, typer.Argument(help="A stream file, a load.yaml or a SeaTunnel job.", show_default=False)]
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


@app.command("verify", help="Compare every row and value of a stream file's source and target.")
@app.command("run", help="Run a stream file.")
@app.command("plan", help="Show what a run would do and destroy, and why it would be refused. Changes nothing.")
def with_file(
    context: typer.Context,
    file: File,
    as_json: Json = False,
    html: Html = None,
    window_start: Moment = None,
    window_end: Moment = None,
    full_refresh: FullRefresh = None,
    source: End = None,
    target: End = None,
    table: Tables = None,
) -> None:
    with as_usage_error():
        page = _page(html)
    options = {"window_start": window_start, "window_end": window_end, "full_refresh": full_refresh}
    do(cast(Command, context.info_name), _read(file, source, target, tables=table, **options), as_json, page)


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
    verify: Annotated[bool, typer.Option("--verify", help="Then compare every row and value.")] = False,
    parallelism: Annotated[
        str | None, typer.Option(help="How many tables or key ranges move at once.", metavar="N")
    ] = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Copy tables between databases and files, with no stream file."""
    flags: dict[str, Any] = {"tables": table, "exclude": exclude, "parallelism": parallelism}
    flags |= {"schema_policy": schema_policy, "write_mode": write_mode, "verify_after": verify or None}
    options: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    with as_usage_error():
        page = _page(html)
        settings = read_settings(option or (), taken=options)
        places = {
            "source": _database(source, "source", source_schema, **settings.source),
            "target": _database(target, "target", target_schema, **settings.target),
        }
        stream = Stream(**options | settings.stream | places)
    do("plan" if dry_run else "run", [stream], as_json, page)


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
    if target is None and "://" not in where and Path(where).suffix.lower() in SUFFIXES:
        tables = [table for stream in _streams_in(where, name=name) for table in quietly(stream.status)]
    else:
        place = _database(target or where, "target", schema)
        tables = quietly(lambda: Stream(source=place, target=place).runner().status(None, name))
    if as_json:
        print_json({"tables": tables})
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
        streams = _streams_in(where, name=name)
    else:
        with as_usage_error():
            ends = {"source": _database(where, "source", None), "target": _database(target, "target", schema)}
            streams = [Stream(**ends, mode="cdc", name=name)]
    released = [what for stream in streams for what in quietly(stream.teardown)]
    if as_json:
        print_json({"released": released})
    else:
        print(f"Released: {', '.join(released)}." if released else "The target's ledger knows no such CDC stream.")


def _streams_in(file: str, **overrides: Any) -> list[Stream]:
    if file_name(file) != file:
        raise ConfigError(
            "The argument names no stream file, and is not shown since it may hold a password. "
            "Give the path of a file, or use copy SOURCE TARGET."
        )
    return Stream.all_from_file(file, **overrides)


def _read(file: str, source: str | None = None, target: str | None = None, **overrides: Any) -> list[Stream]:
    def literal(value: Any) -> Any:
        if isinstance(value, Options | Database):
            return value.rendered(literal)
        if isinstance(value, tuple):
            return tuple(map(literal, value))
        # Left as it is, `day = '{{ ds }}'` would match no row, in silence.
        if isinstance(value, str) and (template := re.search(r"\{\{\s*[a-z_][^{}]*\}\}", value)):
            quoted = template[0] if is_plain(template[0].strip("{}")) else HIDDEN
            raise ConfigError(f"{file}: only a DAG fills in the template {quoted}. Write its value instead.")
        return value

    ends = {"source": source, "target": target}
    overrides |= {role: _database(given, role, None) for role, given in ends.items() if given}
    return list(map(literal, _streams_in(file, **overrides)))


def _database(given: str, role: str, schema: str | None, **of_files: Any) -> Database | Files:
    def resolve() -> Database | Files:
        from ..connections.urls import place_of

        return place_of(given, role, schema, of_files)

    return quietly(resolve)


def main() -> None:
    log = logging.getLogger("airflow_streams_provider")
    log.handlers, log.propagate = [Stderr()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not fail a committed run
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except StreamError as error:
        fail(error, 1)
