import re

import pytest

from airflow_streams_provider import Table
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run, stream, warnings

from .features import KNOWN_RIGHTS, needs
from .tables import ITEMS, NEW, OLD, ids, make, on_mysqls, on_postgres, on_servers, refused

RUNS = {
    "create": ({"tables": [Table("t", target_name="u")]}, [1, 2, 3]),
    "recreate": (RECREATE, [1, 2, 3]),
    "refresh": (REFRESH, [1, 2, 3]),
    "not atomic": ({**REFRESH, "atomic": False}, [1, 2, 3]),
    "append": ({**KEEP, "write_mode": "append", "tables": [Table("t", where="id = 1")]}, [1, 2, 3, 4]),
    "mirror": ({**UPSERT, "delete_missing": True}, [1, 2, 3]),
    "delete": ({**KEEP, "write_mode": "delete"}, [4]),
    "cursor": ({**UPSERT, "tables": [Table("t", cursor="id")]}, [1, 2, 3, 4]),
    "evolve": ({"schema_policy": "evolve", "write_mode": "upsert"}, [1, 2, 3, 4]),
}


def newcomer(db):
    if db.engine == "postgres":
        return db.account("REVOKE ALL ON DATABASE {db} FROM PUBLIC", "GRANT CONNECT ON DATABASE {db} TO {user}")
    return db.account("GRANT SELECT ON t TO {user}")


def grant_what_the_plan_asks(source, target, account, options):
    errors = "\n".join(stream(source, account, **options).plan().errors)
    target.run(*re.findall(r"(?:GRANT|ALTER TABLE|CREATE TABLE) .*?;", errors))


@on_servers
@pytest.mark.parametrize("case", RUNS)
@needs(KNOWN_RIGHTS)
def test_the_statements_that_the_plan_prints_are_enough(source, target, case):
    options, expected = RUNS[case]
    counter = "serial" if target.engine == "postgres" else "integer AUTO_INCREMENT"
    make(source, NEW, f"id {counter} PRIMARY KEY, n integer").run("CREATE INDEX by_n ON t (n)")
    make(target, OLD, f"id {counter} PRIMARY KEY, n {'smallint' if case == 'evolve' else 'integer'}")
    account = newcomer(target)
    with refused(target, "GRANT|OWNER"):
        run(source, account, **options)
    grant_what_the_plan_asks(source, target, account, options)
    run(source, account, **options)
    assert ids(target, "u" if case == "create" else "t") == expected


@on_servers
@needs(KNOWN_RIGHTS)
def test_modes_without_a_ledger_need_no_ddl_right(source, target):
    make(source, NEW), make(target, OLD)
    rights = "GRANT SELECT, INSERT, UPDATE, DELETE"
    on = " ON t" if target.engine == "postgres" else ", CREATE TEMPORARY TABLES ON {db}.*"
    account = target.account(f"{rights}{on} TO {{user}}")
    with refused(target, "ledger .* is needed for append.*CREATE TABLE"):
        run(source, account, write_mode="append", **KEEP)
    for mode in ("upsert", "replace", "update", "truncate_and_load", "delete", "fail_if_not_empty"):
        run(source, account, schema_policy="validate_existing", write_mode=mode)
    assert (target.all("t"), target.every_table()) == (NEW, ["t"])


@on_servers
@needs(KNOWN_RIGHTS)
def test_a_source_needs_only_select(source, target):
    make(source, NEW), make(source, NEW, name="secret")
    reader = source.account("GRANT SELECT ON t TO {user}")
    with refused(target, "secret"):
        run(reader, target, tables="secret")
    run(reader, target)
    assert (target.tables(), target.all("t")) == (["t"], NEW)


@on_postgres
@pytest.mark.parametrize("end", ["source", "target"])
@needs(KNOWN_RIGHTS)
def test_row_security_fails_the_run_and_hides_no_row(source, target, end):
    make(source, NEW), make(target, [(9, 9)])
    guarded = (source if end == "source" else target).run("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    account = guarded.account("GRANT ALL ON t TO {user}")
    with refused(target, "row-level security"):
        run(*((account, target) if end == "source" else (source, account)), **REFRESH)


@on_mysqls
def test_an_account_that_cannot_see_triggers_is_warned_and_does_not_swap_them_away(source, target):
    make(source, NEW), make(target, OLD), make(target, columns=ITEMS, name="log")
    target.run("CREATE TRIGGER noted AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (NEW.id, 0)")
    account = target.account("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER ON {db}.* TO {user}")
    assert "can't see its triggers" in warnings(run(source, account, **REFRESH))
    assert len(target.rows("SHOW TRIGGERS")) == 1


@on_servers
@needs(KNOWN_RIGHTS)
def test_the_printed_statements_cover_the_foreign_keys_of_new_tables(source, target):
    make(source, NEW, name="a"), make(source, NEW, f"{ITEMS}, FOREIGN KEY (id) REFERENCES a (id)", "b")
    account = newcomer(make(target))
    grant_what_the_plan_asks(source, target, account, {})
    run(source, account)
    assert len(target.foreign_keys("b")) == 1
