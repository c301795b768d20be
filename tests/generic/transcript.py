"""Collects the statements that the engine would send to a database of which we have no server."""

from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import sqlalchemy as sa

from airflow_streams_provider import Stream, Table
from airflow_streams_provider.core import plan as p
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.listing import Listing, Naming, Relation
from airflow_streams_provider.core.planning.planner import make_plan
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.core.selection import Selected
from airflow_streams_provider.core.state import TargetState, TargetTable
from airflow_streams_provider.core.target_names import TableNamer
from airflow_streams_provider.engines.generic.ddl import GenericFacts
from airflow_streams_provider.engines.generic.session import MARK
from airflow_streams_provider.engines.generic.vendors import vendor_for
from airflow_streams_provider.engines.generic.write import GenericTarget
from airflow_streams_provider.engines.values.convert import BatchConverter

SCHEMES = {"mssql": "mssql+pymssql", "oracle": "oracle+oracledb"}


def dialect_of(vendor):
    dialect = vendor_for(vendor).dialect(sa.create_engine(f"{SCHEMES[vendor]}://").dialect)
    dialect.account = dialect.quote("me")
    dialect.database = dialect.quote("db")
    return with_foreign_keys_of(dialect, [])


def with_foreign_keys_of(dialect, existing):
    """The dialect as it is once a target with these tables has been inspected."""
    keys = tuple(key for table in existing for key in table.foreign_keys)
    return dialect.with_server(GenericFacts(frozenset({"shop"}), keys))


class Transcript:
    """Stands where a session does, and notes what it is given."""

    subject = schema = "shop"
    reads_committed = True

    def __init__(self, dialect):
        self.dialect = dialect
        self.statements = []

    def run(self, sql):
        if sql not in ("COMMIT", "ROLLBACK"):
            self.statements.append(self.dialect.terminated(sql))
        return 0

    commit_ddl = run

    def value(self, sql):
        self.run(sql)
        return 9 if sql.startswith("SELECT MAX(") else 0

    def is_true(self, condition):
        return not self.run(f"SELECT CASE WHEN {condition} THEN 1 ELSE 0 END{self.dialect.from_dual}")

    def rows(self, sql):
        """Two questions need an answer for the next statement to follow."""
        self.run(sql)
        if "identity_cols" in sql:
            return [("ISEQ$$_1",)]
        return [[0] * len(self.dialect.config.rights)] if "CASE WHEN NOT" in sql else []

    def run_each(self, sql, rows=(), columns=()):
        assert len(self.dialect.input_sizes(columns, list(rows))) in (0, sql.count(MARK))
        return self.run(sql.replace(MARK, ":v" if self.dialect.config.binds_text else "N'v'"))

    execute_many = run_each

    @contextmanager
    def errors_about(self, subject):
        yield

    def another(self):
        return self

    def close(self):
        pass


def target_of(dialect, existing=()):
    session = Transcript(with_foreign_keys_of(dialect, existing))
    return GenericTarget(vendor_for(dialect.alchemy.name), session)


def plan(dialect, sources, existing=(), table=None, **options):
    tables = [Table(source.name.name, **table or {}) for source in sources]
    spec = Stream(source="a", target="b", tables=tables, **options)
    names = [TableName("shop", dialect.identifiers.fit(source.name.name)) for source in sources]
    naming = Naming("shop", False, dialect.identifiers.fit, str)
    namer = TableNamer(Listing((), "public", None), naming, style=None, is_confined=True)
    pairs = [
        (Selected(options=chosen, source=Relation(source.name), target=name, namer=namer, **table or {}), source)
        for chosen, source, name in zip(tables, sources, names, strict=True)
    ]
    dialect = with_foreign_keys_of(dialect, existing)
    standing = {found.name: TargetTable(found, has_rows=True) for found in existing}
    state = TargetState(standing, TableName("shop", "_streams_ledger"), True, dialect.foreign_keys)
    job = Job(spec)
    return make_plan(job.task, job.resolve(*zip(*pairs, strict=True)), state, dialect)


def perform(target, planned, rows):
    """`rows` gives the source's values of a column."""
    assert planned.errors == []
    for step in planned.steps:
        if isinstance(step, p.CheckShrink):
            target.count(step.scope, 1), target.count(replace(step.scope, query="SELECT * FROM x"))
        elif isinstance(step, p.Copy):
            batch = pa.RecordBatch.from_pydict({column.name: rows(column) for column in step.load.read.columns})
            target.write(step, iter([BatchConverter(step.load)(batch)]))
        else:
            target.execute(step)
