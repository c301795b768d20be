"""What a task read and wrote, for OpenLineage. This is imported only when OpenLineage's provider asks for it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sqlglot
from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics
from openlineage.client.facet_v2 import schema_dataset
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from ..core.column_pairs import ColumnPair, column_pairs
from ..core.files import Files
from ..core.places import Database
from ..core.plan import TablePlan
from ..core.schema import Column, TableName
from ..core.spec import Query, StreamSpec
from ..datasets import Dataset, DatasetNamer, dataset_namer, dataset_of_path
from ..page.outcome import Outcome
from ..transfer.report import changes_of


def lineage_of(outcome: Outcome) -> OperatorLineage[Any, Any]:
    spec = outcome.spec
    written = list(outcome.written_tables())
    if not written:
        return OperatorLineage()
    target_dataset = dataset_namer(spec.target)
    source_dataset = _source_namer(spec)
    inputs = {dataset: _input(dataset) for dataset in _query_inputs(spec.source)}
    outputs = []
    for table, counts in written:
        facets: dict[str, Any] = {"schema": _schema_facet(table.target.columns)}
        query = _query_of(table, spec)
        if source_dataset and query:
            queried = [source_dataset(name) for name in _tables_in(query, table)]
            inputs = {dataset: _input(dataset) for dataset in queried} | inputs
        elif source_dataset and table.origin:
            source = source_dataset(table.source)
            is_copy = spec.transform is None  # after a transform, any column may come from any other
            has_one_schema = is_copy and source not in inputs  # a folder is one dataset for several tables
            inputs[source] = _input(source, table if has_one_schema else None)
            if is_copy:
                facets["columnLineage"] = _column_lineage_facet(table, source)
        outputs.append(_output(target_dataset(table.name), facets, counts))
    return OperatorLineage(inputs=list(inputs.values()), outputs=outputs)


def _source_namer(spec: StreamSpec) -> DatasetNamer | None:
    """How to name the source's tables, or None if they are no datasets."""
    if isinstance(spec.source, Files):
        files = dataset_of_path(spec.source)
        return lambda _: files
    if spec.mode == "cdc" and spec.source == spec.target:  # the user gave the changes, and there is no source
        return None
    return dataset_namer(spec.source) if isinstance(spec.source, Database) else None


def _query_inputs(source: object) -> Iterator[Dataset]:
    """The files and tables that a `Query` reads."""
    if not isinstance(source, Query):
        return
    for place, table in source.inputs.values():
        if isinstance(place, Files):
            yield dataset_of_path(place)
        elif isinstance(place, Database) and not table.query:
            schema, _, name = table.name.rpartition(".")
            yield dataset_namer(place)(TableName(schema, name))


def _query_of(table: TablePlan, spec: StreamSpec) -> str | None:
    for declared in spec.tables or ():
        if declared.query and declared.name in (str(table.source), table.source.name):
            return declared.query
    return None


def _tables_in(query: str, table: TablePlan) -> list[TableName]:
    """The tables that a query reads, or none if it can't be parsed."""
    assert table.origin
    try:
        dialect = sqlglot.Dialect.get_or_raise(table.origin.engine.replace("mariadb", "mysql"))
        tree = sqlglot.parse_one(query, dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        return []
    names = []
    for scope in traverse_scope(normalize_identifiers(tree, dialect)):
        for source in scope.sources.values():
            if isinstance(source, sqlglot.exp.Table) and source.name:
                names.append(TableName(source.db or table.source.schema, source.name))
    return names


def _output(dataset: Dataset, facets: dict[str, Any], counts: Mapping[str, Any]) -> OutputDataset:
    moved = statistics.OutputStatisticsOutputDatasetFacet(changes_of(counts), counts.get("bytes") or None)
    return OutputDataset(dataset.namespace, dataset.name, facets=facets, outputFacets={"outputStatistics": moved})


def _input(dataset: Dataset, table: TablePlan | None = None) -> InputDataset:
    """With a table, it has the schema of the columns that are copied from it."""
    if table is None:
        return InputDataset(dataset.namespace, dataset.name, facets={})
    copied = [pair.source for pair in column_pairs(table) if pair.source and pair.wanted_name]
    return InputDataset(dataset.namespace, dataset.name, facets={"schema": _schema_facet(copied)})


def _schema_facet(columns: Iterable[Column]) -> Any:
    fields = [schema_dataset.SchemaDatasetFacetFields(c.name, c.type.native, c.comment) for c in columns]
    return schema_dataset.SchemaDatasetFacet(fields)


def _column_lineage_facet(table: TablePlan, source: Dataset) -> Any:
    """An added column comes from no column of the source, and an excluded one goes nowhere."""
    fields = {}
    for pair in column_pairs(table):
        if pair.source and pair.target:
            origin = lineage.InputField(source.namespace, source.name, pair.source.name, [_transformation(pair)])
            fields[pair.target.name] = lineage.Fields([origin])
    return lineage.ColumnLineageDatasetFacet(fields)


def _transformation(pair: ColumnPair) -> Any:
    if pair.mask:
        return lineage.Transformation("DIRECT", "TRANSFORMATION", description=pair.mask, masking=True)
    return lineage.Transformation("DIRECT", "IDENTITY")
