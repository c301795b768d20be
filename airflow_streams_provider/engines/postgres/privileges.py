"""Who may use a table. A new one gets the default privileges, which may show its rows to roles that had no right."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

from ...core.schema import TableName
from .session import PostgresSession
from .syntax import SYNTAX

# A table, its columns and the sequences that those own, each with what roles other than its owner may do.
_PARTS: Final = """
SELECT part.kind, part.attname, part.spelling, c.relowner::regrole::text,
    ARRAY(SELECT ARRAY[privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, grantor::regrole::text]
        FROM aclexplode(part.acl) WHERE grantee <> c.relowner)
FROM pg_class c, LATERAL (
    SELECT 'TABLE' AS kind, '' AS attname, c.oid::regclass::text AS spelling, c.relacl AS acl
    UNION ALL SELECT 'COLUMN', attname::text, c.oid::regclass::text, attacl FROM pg_attribute
        WHERE attrelid = c.oid AND NOT attisdropped
    UNION ALL SELECT 'SEQUENCE', attname::text, s.oid::regclass::text, s.relacl FROM pg_depend
        JOIN pg_class s ON s.tableoid = classid AND s.oid = objid AND s.relkind = 'S'
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refclassid = c.tableoid AND refobjid = c.oid) part
WHERE c.oid = {table}::regclass"""

Part = tuple[str, str]  # TABLE, COLUMN or SEQUENCE, and the name of the column


class Grant(NamedTuple):
    right: str
    role: str
    option: str  # the grant option's clause, or nothing
    grantor: str


@dataclass(frozen=True)
class Privileges:
    owner: str
    spellings: dict[Part, str]  # the name of each part's table or sequence
    grants: dict[Part, list[Grant]]


def read_privileges(session: PostgresSession, table: TableName) -> Privileges:
    rows = session.rows(_PARTS.format(table=SYNTAX.literal(SYNTAX.table(table))))
    spellings = {(kind, column): spelling for kind, column, spelling, _, _ in rows}
    grants = {(kind, column): [Grant(*grant) for grant in held] for kind, column, _, _, held in rows}
    owner = rows[0][3]
    return Privileges(owner, spellings, grants)


def make_private(session: PostgresSession, tables: Collection[TableName]) -> None:
    """Revoke every right on these tables from all but their owner."""
    for table in tables:
        for sql in _revoking(read_privileges(session, table)):
            session.run(sql)


def restore_privileges(session: PostgresSession, table: TableName, old: Privileges) -> None:
    """Give a new table exactly the owner and the grants of the one that it replaces."""
    new = read_privileges(session, table)
    statements = list(_revoking(new))
    if new.owner != old.owner:
        statements.append(f"ALTER TABLE {SYNTAX.table(table)} OWNER TO {old.owner}")
    for sql in statements:
        session.run(sql)
    own_role = SYNTAX.literal(session.value("SELECT current_setting('role')"))
    for grantor, sql in _granting(old, new):
        if grantor == old.owner:
            session.run(sql)
        else:  # so that a REVOKE ... CASCADE from the grantor still takes this right too
            session.script(f"SET LOCAL ROLE {grantor}; {sql}; SELECT set_config('role', {own_role}, true)")


def _revoking(privileges: Privileges) -> Iterator[str]:
    for part, grants in privileges.grants.items():
        if roles := ", ".join(dict.fromkeys(grant.role for grant in grants)):
            yield f"REVOKE ALL {_on(part, privileges)} FROM {roles} CASCADE"


def _granting(old: Privileges, new: Privileges) -> Iterator[tuple[str, str]]:
    """Each statement with the role that runs it, after those that give that role its grant option."""
    waiting = [(part, grant) for part in new.spellings for grant in old.grants.get(part, ())]
    options: set[tuple[Part, str, str]] = set()  # the grant options given so far: a part, a right and a role

    def may_grant(part: Part, right: str, role: str) -> bool:
        whole = ("TABLE", "") if part[0] == "COLUMN" else part
        return role == old.owner or (part, right, role) in options or (whole, right, role) in options

    while waiting:
        ready = [(part, grant) for part, grant in waiting if may_grant(part, grant.right, grant.grantor)]
        # A grant on a column outlives its grantor's option on the table. Only the owner can make that one again.
        is_orphaned = not ready
        if is_orphaned:
            ready = waiting
        waiting = [one for one in waiting if one not in ready]
        rights = defaultdict(list)
        for part, (right, role, option, grantor) in ready:
            acting_role = old.owner if is_orphaned else grantor
            rights[part, role + option, acting_role].append(right)
            if option:
                options.add((part, right, role))
        for (part, role, grantor), held in rights.items():
            kind, column = part
            separator = f" ({SYNTAX.quote(column)}), " if kind == "COLUMN" else ", "
            yield grantor, f"GRANT {separator.join(held)} {_on(part, new)} TO {role}"


def _on(part: Part, privileges: Privileges) -> str:
    """What follows the last right in a GRANT or a REVOKE."""
    kind, column = part
    if kind == "COLUMN":
        return f"({SYNTAX.quote(column)}) ON TABLE {privileges.spellings[part]}"
    return f"ON {kind} {privileges.spellings[part]}"
