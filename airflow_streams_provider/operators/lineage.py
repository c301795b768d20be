"""What a task read and wrote, for OpenLineage. Only its provider has this imported."""

from collections.abc import Iterator
from typing import Any

import sqlglot
from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics
from openlineage.client.facet_v2 import schema_dataset
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from ..core.compare import pair_columns
from ..core.files import Files
from ..core.places import Database
from ..core.plan import TablePlan
from ..core.schema import TableName, TableSchema
from ..core.spec import Query, StreamSpec
from ..datasets import Dataset, Namer, as_given, namer
from ..page.outcome import Outcome
from ..transfer.report import changes_of


def lineage_of(outcome: Outcome) -> OperatorLineage[Any, Any]:
    spec, written = outcome.spec, list(outcome.written())
    if not written:
        return OperatorLineage()
    target_name, source_name = namer(spec.target), _source_namer(spec)
    inputs = {dataset: _input(dataset) for dataset in _query_inputs(spec.source)}
    outputs = []
    for table, counts in written:
        facets: dict[str, Any] = {"schema": _schema(table.target)}
        queries = (t.query for t in spec.tables or () if t.query and t.name in (str(table.source), table.source.name))
        if source_name and (query := next(queries, None)):
            inputs = {found: _input(found) for found in map(source_name, _tables_in(query, table))} | inputs
        elif source_name and table.origin:
            source = source_name(table.source)
            is_copy = spec.transform is None  # else any column may come from any other
            inputs[source] = _input(source, table.origin if is_copy and source not in inputs else None)
            facets |= {"columnLineage": _columns(table, source)} if is_copy else {}
        moved = statistics.OutputStatisticsOutputDatasetFacet(changes_of(counts), counts.get("bytes") or None)
        _, namespace, name = target_name(table.name)
        outputs.append(OutputDataset(namespace, name, facets=facets, outputFacets={"outputStatistics": moved}))
    return OperatorLineage(inputs=list(inputs.values()), outputs=outputs)


def _source_namer(spec: StreamSpec) -> Namer | None:
    if isinstance(spec.source, Files):
        files = as_given(spec.source)
        return lambda _: files
    if spec.mode == "cdc" and spec.source == spec.target:  # the user gave the changes, and there is no source
        return None
    return namer(spec.source) if isinstance(spec.source, Database) else None


def _query_inputs(source: object) -> Iterator[Dataset]:
    for place, table in source.inputs.values() if isinstance(source, Query) else ():
        if isinstance(place, Files):
            yield as_given(place)
        elif isinstance(place, Database) and not table.query:
            schema, _, name = table.name.rpartition(".")
            yield namer(place)(TableName(schema, name))


def _tables_in(query: str, table: TablePlan) -> list[TableName]:
    """Those that a query names, or none if that can't be parsed."""
    assert table.origin
    try:
        dialect = sqlglot.Dialect.get_or_raise(table.origin.engine.replace("mariadb", "mysql"))
        tree = sqlglot.parse_one(query, dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        return []
    tree = normalize_identifiers(tree, dialect)
    read = (source for scope in traverse_scope(tree) for source in scope.sources.values())
    named = (source for source in read if isinstance(source, sqlglot.exp.Table) and source.name)
    return [TableName(source.db or table.source.schema, source.name) for source in named]


def _input(dataset: Dataset, table: TableSchema | None = None) -> InputDataset:
    return InputDataset(dataset.namespace, dataset.name, facets={"schema": _schema(table)} if table else {})


def _schema(table: TableSchema) -> Any:
    fields = [schema_dataset.SchemaDatasetFacetFields(c.name, c.type.native, c.comment) for c in table.columns]
    return schema_dataset.SchemaDatasetFacet(fields)


def _columns(table: TablePlan, source: Dataset) -> Any:
    assert table.origin and table.wanted
    copied = [lineage.Transformation("DIRECT", "IDENTITY")]
    return lineage.ColumnLineageDatasetFacet(
        {
            pair.found.name: lineage.Fields(
                [lineage.InputField(source.namespace, source.name, pair.source.name, copied)]
            )
            for pair in pair_columns(table.origin, table.wanted, table.target)
            if pair.found
        }
    )
