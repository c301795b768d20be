"""Each generated filter is refused, or selects the same rows on the target as on the source."""

import os
from contextlib import closing, nullcontext
from dataclasses import replace
from random import Random

import duckdb
import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.connections import source_for, target_for
from airflow_streams_provider.core.column_map import ColumnMap
from airflow_streams_provider.core.filters import filter_for_target
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.modes import APPEND
from airflow_streams_provider.core.plan import Read
from airflow_streams_provider.core.table_job import TableJob
from tests.support.databases import DRIVER_ERRORS, ENGINES
from tests.support.streams import stream

from . import generator

SOAK = bool(os.environ.get("STREAMS_SOAK"))
FILTERS = 10_000 if SOAK else 400
ROUTES = [(source, target) for source in ENGINES for target in ENGINES if SOAK or "mysql" not in (source, target)]
ROUTES += [("postgres", "duckdb"), ("duckdb", "postgres")]
if SOAK:
    ROUTES += [route for other in ENGINES[1:] for route in ((other, "duckdb"), ("duckdb", other))]
    ROUTES += [("duckdb", "duckdb")]


def copied(source, target, samples):
    """Makes the copy, and gives its stream and both tables as a later plan sees them."""
    family = target.engine.replace("mysql", "mariadb")
    types = {f"c{at}": sample.copied_as[family] for at, sample in enumerate(samples) if family in sample.copied_as}
    types = {name: native for name, native in types.items() if (target.engine, native) != ("mysql", "uuid")}
    stream(source, target, tables=[Table("t", types=types)]).run()
    later = stream(source, target, schema_policy="ignore", write_mode="upsert")
    runner = later.runner()
    runner.plan(Job(later))
    return later, runner.plans[-1].tables[0]


@pytest.mark.parametrize(("source_engine", "target_engine"), ROUTES)
def test_an_accepted_filter_selects_the_same_rows_on_both_sides(new_db, source_engine, target_engine):
    source, target, random = new_db(source_engine), new_db(target_engine), Random(f"{source_engine} {target_engine}")
    for db in (source, target):
        db.run(*generator.POSTGRES_OBJECTS if db.engine == "postgres" else ())
    samples = generator.SAMPLES[source_engine]
    columns = ", ".join(f"c{at} {sample.declaration}" for at, sample in enumerate(samples))
    source.run(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})").insert("t", generator.rows(random, samples, 120))
    if source_engine in ("mariadb", "mysql"):
        source.run("SET sql_mode = ''")  # the usual reading of double quotes
    later, table = copied(source, target, samples)

    job = TableJob(source=table.origin, target=table.name, columns=ColumnMap.of(table.origin.columns), mode=APPEND)
    accepted, wrong = 0, []
    # The target is asked over the product's connection, since a filter may use its functions.
    with (
        closing(target_for(later.target)()) as writer,
        closing(source_for(stream(target, source))()) as reader,
        source.kept_open() if source_engine == "duckdb" else nullcontext(),
    ):
        reader.open_snapshot([])
        for where in dict.fromkeys(generator.condition(random, samples) for _ in range(FILTERS)):
            translated = filter_for_target(replace(job, where=where), table.target, writer.dialect)
            if translated is None:
                continue
            try:
                expected = {key for (key,) in source.rows(f"SELECT id FROM t WHERE {where}")}
            except (*DRIVER_ERRORS, duckdb.Error):  # a load is refused for this, too
                continue
            accepted += 1
            found = reader.session.rows(reader.syntax.select(Read(table.target, where=translated), "id"))
            if {int(key) for (key,) in found} != expected:
                declared = [sample.declaration for at, sample in enumerate(samples) if f"c{at} " in f"{where} "]
                wrong.append(f"{where} {declared} as {translated}")
    assert not wrong, "\n".join(wrong[:25])
    assert accepted > FILTERS / 15
