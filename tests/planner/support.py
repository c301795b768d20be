"""The one place where these tests call the planner. Options, selection and dialects are real, and nothing connects."""

from dataclasses import replace
from functools import partial

from sqlalchemy.dialects import mssql, oracle

from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.cdc.tasks import copy_task, for_copy
from airflow_streams_provider.core.dialect import Draft
from airflow_streams_provider.core.files import Files
from airflow_streams_provider.core.findings import warning
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.listing import Listing, Naming, Relation
from airflow_streams_provider.core.names import cut
from airflow_streams_provider.core.plan import Phase
from airflow_streams_provider.core.planning.planner import make_plan
from airflow_streams_provider.core.schema import Right, TableName
from airflow_streams_provider.core.selection import not_copied, select_tables
from airflow_streams_provider.core.spec import StreamSpec
from airflow_streams_provider.core.state import TableHistory, TargetState, TargetTable
from airflow_streams_provider.core.write_times import timed
from airflow_streams_provider.engines.doris.ddl import DorisDialect
from airflow_streams_provider.engines.doris.settings import read_settings
from airflow_streams_provider.engines.duckdb.ddl import DuckdbDialect
from airflow_streams_provider.engines.files.ddl import FilesDialect
from airflow_streams_provider.engines.generic.vendors.mssql import SqlServer
from airflow_streams_provider.engines.generic.vendors.oracle import Oracle
from airflow_streams_provider.engines.lake.ddl import LakeDialect
from airflow_streams_provider.engines.lake.delta.types import DeltaTypes
from airflow_streams_provider.engines.lake.iceberg.types import IcebergTypes
from airflow_streams_provider.engines.mysql.ddl import MySqlDialect
from airflow_streams_provider.engines.mysql.names import shortened
from airflow_streams_provider.engines.postgres.ddl import PostgresDialect
from airflow_streams_provider.engines.sqlite.ddl import SqliteDialect

from .tables import RUN, SOURCE_SCHEMA, STARTED, table

SQL_ENGINES = ("postgres", "mariadb", "mysql", "sqlite", "mssql", "oracle")
LAKES = ("delta", "iceberg")
ANALYTIC = ("duckdb", *LAKES)  # they only record a key, and get no other constraint
ENGINES = (*SQL_ENGINES, "files", "doris", *ANALYTIC)
TARGET_SCHEMA = "dw"
WHOLE_TASK = ("validate", "create", "write", "finalize", "verify")
LEDGER = "_streams_ledger"


def plan(
    source=None,
    target=(),
    engine="postgres",
    *,
    phases=WHOLE_TASK,
    knows_write_mode=True,
    split=False,
    attempt=None,
    lacks=(),
    state=None,
    listing=None,
    origin=(),
    to=None,
    replicated=(),
    copied_again=(),
    resolved=lambda table_job: table_job,
    **options,
):
    """The plan of a stream with these `options`, from the tables `source` to a target that has the tables `target`.

    Tables come from `tables.py`, and are named without their schema everywhere.

    attempt: fields of `Attempt`.
    lacks: the rights that the account lacks, such as "insert on t".
    state: fields of `TargetState`. A set or a dict holds names of tables.
    listing: fields of `Listing`. Its `relations` are added to those of `source`, or replace them.
    origin: the versions of the source, which a cursor remembers.
    to: the stream's target, where the default for the engine won't do.
    replicated, copied_again: with mode="cdc", the plan is that of a copy. It leaves out the tables that are
        `replicated` already, and makes those that are `copied_again` equal to the source.
    resolved: changes each `TableJob` before it is planned.
    """
    source = [table()] if source is None else source
    folders = {"files": Files("/exports/"), "delta": Files("/lake/", format="delta")}
    spec = StreamSpec(source="source", target=to or folders.get(engine, "target"), **options)
    dialect, naming = _dialect(engine, spec), _naming(engine)
    tried = Attempt(**{"run": RUN, "task": "task", "started": STARTED, "token": "token"} | (attempt or {}))
    job = Job(spec, tried, frozenset(map(Phase, phases)), knows_write_mode, split=split)
    if engine == "files":
        dialect = FilesDialect(spec.target, job.task.time_zone)

    catalog = _listing(source, listing or {})
    selected, warnings = select_tables(spec, catalog, naming)
    selected = [replace(item, origin=tuple(origin)) for item in selected]
    task, tables = job.task, timed(job.resolve(*zip(*_described(selected, source), strict=True)), STARTED)
    notes = [warning("selection", None, text) for text in warnings]
    creation_notes = [warning("not_copied", None, text) for text in not_copied(spec, catalog)]
    if spec.mode == "cdc":
        task, tables = _cdc_copy(task, tables, replicated, copied_again)
        creation_notes = []
    tables = list(map(resolved, tables))
    found = _state(dialect, naming, target, [one.target for one in tables], lacks, state or {})
    return make_plan(task, tables, found, dialect, notes=notes, creation_notes=creation_notes)


def _dialect(engine, spec):
    match engine:
        case "postgres":
            return PostgresDialect("loader")
        case "mariadb" | "mysql":
            return MySqlDialect(engine, "loader")
        case "sqlite":
            return SqliteDialect()
        case "mssql":
            return SqlServer().dialect(mssql.dialect())
        case "oracle":
            return Oracle().dialect(oracle.dialect())
        case "files":
            return FilesDialect(spec.target)
        case "duckdb":
            return DuckdbDialect()
        case "delta":
            return LakeDialect(DeltaTypes())
        case "iceberg":
            return LakeDialect(IcebergTypes())
        case "doris":
            return DorisDialect(read_settings("target", "doris.invalid", "loader", "", {}))
    raise ValueError(engine)


def _naming(engine):
    if engine in ("sqlite", "files", "delta"):
        return Naming("", keeps_schemas=False, fit=str, fold=str.casefold)
    if engine == "postgres":
        fit = partial(cut, max_bytes=63)
        return Naming(TARGET_SCHEMA, keeps_schemas=True, fit=fit, fold=str, fit_column=fit)
    fit_column = shortened if engine in ("mariadb", "mysql") else str
    return Naming(TARGET_SCHEMA, keeps_schemas=False, fit=lambda name: name[:64], fold=str, fit_column=fit_column)


def _listing(source, fields):
    relations = {schema.name: Relation(schema.name) for schema in source}
    relations |= {relation.name: relation for relation in fields.get("relations", ())}
    defaults = {"default_schema": SOURCE_SCHEMA, "schema": None}
    return Listing(**defaults | fields | {"relations": tuple(relations.values())})


def _described(selected, source):
    """A query is described by the table of its name. It has no keys, and its types are no promise."""
    by_name = {schema.name: schema for schema in source}
    pairs = []
    for item in selected:
        schema = by_name[item.source.name]
        if item.query:
            columns = tuple(replace(c, nullable=True, default=None, generated=None) for c in schema.columns)
            columns = tuple(replace(c, autoincrement=False, clause="") for c in columns)
            schema = replace(schema, columns=columns, indexes=(), foreign_keys=(), checks=(), loose=True)
        pairs.append((item, schema))
    return pairs


def _cdc_copy(task, tables, replicated, copied_again):
    again = [one for one in tables if one.target.name in copied_again]
    followed = [one for one in tables if one.target.name in replicated and one not in again]
    new = [one for one in tables if one not in again + followed]
    is_first_run = not (again or followed)
    copies = [for_copy(one, is_new=one in new, is_first_run=is_first_run) for one in new + again]
    return copy_task(task, copies, [one.target for one in followed], is_first_run=is_first_run), copies


def _state(dialect, naming, target, selected, lacks, fields):
    def named(name):
        return TableName(naming.default_schema, name)

    def with_names(value):
        if isinstance(value, set | frozenset):
            return frozenset(map(named, value))
        if isinstance(value, dict):
            return {named(name): about for name, about in value.items()}
        return value

    state = TargetState({}, named(LEDGER), has_ledger=True)
    tables, records, receipts, foreign_keys = {}, {}, {}, []
    for one in target:
        schema = _as_created(dialect, one, named, state)
        foreign_keys += schema.foreign_keys
        if schema.name not in selected:
            continue
        tables[schema.name] = TargetTable(schema, one.rows, **{"swappable": True} | one.found)
        record = one.history or TableHistory()
        if one.unfinished:
            record = replace(record, unfinished=True, columns=tuple(schema.by_name))
        records[schema.name] = record
        if one.receipt:
            receipts[schema.name] = one.receipt
    grants = {}
    for lack in lacks:
        right, name = lack.split(" on ")
        grants[Right(right), named(name)] = f"GRANT {right.upper()} ON {name};"
    state = replace(state, tables=tables, foreign_keys=tuple(foreign_keys), grants=grants)
    state = replace(state, records=records, receipts=receipts)
    return replace(state, **{name: with_names(value) for name, value in fields.items()})


def _as_created(dialect, one, named, state):
    name = named(one.like.name.name)
    draft = Draft(replace(one.like, name=name, foreign_keys=(), triggers=()), one.like.name, {})
    (schema,), _ = dialect.design([draft], state)
    if dialect.capabilities.has_constraints:
        keys = (replace(key, table=name, parent=named(key.parent.name)) for key in one.like.foreign_keys)
        schema = replace(schema, foreign_keys=tuple(keys))
    if one.unfinished:
        schema = dialect.bare(schema)
    columns = tuple(replace(column, **one.columns.get(column.name, {})) for column in schema.columns)
    return replace(schema, **{"columns": columns, "loose": False} | one.schema)
