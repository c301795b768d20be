"""What changes when a MySQL table is truncated, altered or created again, after which a cursor starts over."""

from collections.abc import Collection

from ...core.schema import TableName
from .session import MySqlSession


def table_versions(session: MySqlSession, names: Collection[TableName], *, has_process_right: bool) -> dict[str, str]:
    literal = session.syntax.literal
    versions = {}
    for name in names:
        created = session.value(
            "SELECT create_time FROM information_schema.tables "
            f"WHERE table_schema = {literal(name.schema)} AND table_name = {literal(name.name)}"
        )
        versions[f"{name} created"] = str(created)
    if names and has_process_right:
        versions |= _innodb_ids(session, names)
    return versions


def _innodb_ids(session: MySqlSession, names: Collection[TableName]) -> dict[str, str]:
    """Only InnoDB's own id shows a TRUNCATE. Each partition has one, under the table's name and a "#"."""
    catalog = "innodb_sys_tables" if session.syntax.is_mariadb else "innodb_tables"
    innodb_names = session.syntax.literals(f"{name.schema}/{name.name}" for name in names)
    rows = session.rows(
        f"SELECT name, table_id FROM information_schema.{catalog} "
        f"WHERE SUBSTRING_INDEX(name, '#', 1) IN ({innodb_names})"
    )
    return dict(rows)
