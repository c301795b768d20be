"""Describes the columns of a query's result, and those that the log sends."""

from collections.abc import Sequence

from ...core.schema import Column
from ...core.types import Kind
from .collations import DEFAULT_COLLATION, read_collations
from .left_behind import OutsideValues
from .objects import Objects
from .session import PostgresSession, ResultField
from .types import folding_of


def describe_query(session: PostgresSession, query: str) -> list[Column]:
    """`query` is in parentheses. It is not run."""
    no_rows = f"SELECT * FROM {query} AS q LIMIT 0"
    columns = describe_fields(session, session.result_fields(no_rows))
    outside = OutsideValues(session, columns)
    return _with_collations(session, no_rows, [outside.noted(column) for column in columns])


def _with_collations(session: PostgresSession, no_rows: str, columns: Sequence[Column]) -> list[Column]:
    """The description of a result has no collations, but a row of NULLs from an outer join with it has them."""
    collated = list(columns)
    texts = [at for at, column in enumerate(columns) if column.type.kind is Kind.TEXT or column.type.element]
    if not texts:
        return collated
    asked = ", ".join(f"pg_collation_for(c{at}::text)::regcollation::oid" for at in texts)
    aliases = ", ".join(f"c{at}" for at in range(len(columns)))
    oids = session.value(f"SELECT ARRAY[{asked}] FROM (SELECT) one LEFT JOIN ({no_rows}) q ({aliases}) ON true")
    collations = read_collations(session, set(oids) - {None, DEFAULT_COLLATION})
    for at, oid in zip(texts, oids, strict=True):
        if oid in collations:
            collated[at] = collations[oid].applied_to(columns[at])
    return collated


def describe_fields(session: PostgresSession, fields: Sequence[ResultField]) -> list[Column]:
    spellings = ", ".join(f"format_type({field.type_oid}, {field.type_modifier})" for field in fields)
    with session.qualified_names():
        native_types = session.value(f"SELECT ARRAY[{spellings}]::text[]")
        objects = Objects(session, types={field.type_oid for field in fields})
    columns = []
    for field, native in zip(fields, native_types, strict=True):
        of = objects.data_type(field.type_oid, native)
        columns.append(Column(field.name, of, folding=folding_of(of), needs=objects.type_needs(field.type_oid)))
    return columns
