"""A filter is proven for a copy whose columns have changed places as it is for a plain copy, and selects the same."""

import os
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.connections import source_for, target_for
from airflow_streams_provider.core.column_map import ColumnMap
from airflow_streams_provider.core.filters import filter_for_target
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.modes import APPEND
from airflow_streams_provider.core.naming import rename_column
from airflow_streams_provider.core.plan import Read
from airflow_streams_provider.core.table_job import TableJob
from tests.filters import generator
from tests.support.databases import DRIVER_ERRORS
from tests.support.streams import UPSERT, stream

SOAK = bool(os.environ.get("STREAMS_SOAK"))
FILTERS = 1000 if SOAK else 150
ROUTES = [("postgres", "postgres"), ("mariadb", "sqlite")]
if SOAK:
    ROUTES += [("mariadb", "mariadb"), ("sqlite", "sqlite"), ("postgres", "mariadb")]


def translator(source, target, name, rename):
    """Makes a copy. Returns it, with a function that translates a filter for it."""
    load = stream(source, target, tables=[Table("t", target_name=name, rename=rename)], **UPSERT)
    load.run()
    runner = load.runner()
    runner.plan(Job(load))
    (table,) = runner.plans[-1].tables
    columns = ColumnMap.of(table.origin.columns, (partial(rename_column, rename, None, str),))
    job = TableJob(source=table.origin, target=table.name, columns=columns, mode=APPEND)
    return table.target, lambda where, dialect: filter_for_target(replace(job, where=where), table.target, dialect)


@pytest.mark.parametrize(("source_engine", "target_engine"), ROUTES)
def test_renaming_changes_nothing_about_a_filter(new_db, source_engine, target_engine):
    source, target, random = new_db(source_engine), new_db(target_engine), Random(0)
    for db in (source, target):
        db.run(*generator.POSTGRES_OBJECTS if db.engine == "postgres" else ())
    samples = generator.SAMPLES[source_engine]
    names = [f"c{at}" for at in range(len(samples))]
    columns = ", ".join(f"{name} {sample.declaration}" for name, sample in zip(names, samples, strict=True))
    source.run(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})").insert("t", generator.rows(random, samples, 60))
    if source_engine == "mariadb":
        source.run("SET sql_mode = ''")  # the usual reading of double quotes
    _, for_plain = translator(source, target, "plain", {})
    copy, for_renamed = translator(source, target, "t", dict(zip(names, random.sample(names, len(names)), strict=True)))

    compared = 0
    back = stream(target, source)
    with closing(target_for(back.source)()) as writer, closing(source_for(back)()) as reader:
        reader.open_snapshot([])
        for where in dict.fromkeys(generator.condition(random, samples) for _ in range(FILTERS)):
            try:
                expected = {key for (key,) in source.rows(f"SELECT id FROM t WHERE {where}")}
            except DRIVER_ERRORS:
                continue
            translated = for_renamed(where, writer.dialect)
            assert bool(translated) == bool(for_plain(where, writer.dialect)), where
            if translated:
                found = reader.session.rows(reader.syntax.select(Read(copy, where=translated), "id"))
                assert {int(key) for (key,) in found} == expected, (where, translated)
                compared += 1
    assert compared > FILTERS / 15
