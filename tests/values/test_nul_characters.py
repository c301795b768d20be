import json

import pytest

from airflow_streams_provider import DataError
from tests.support.streams import UPSERT, run, stream, warnings

SERIALIZED = 's:6:"\0*\0key";'


@pytest.mark.parametrize("engine", ["mariadb", "sqlite"])
def test_nul_in_text_is_refused_or_replaced_and_counted(source, new_db):
    target = new_db("postgres")
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text, b blob)").insert(
        "t", [(1, SERIALIZED, b"\0"), (2, None, None)]
    )
    with pytest.raises(DataError, match="nul_characters='replace'"):
        run(source, target)

    report = run(source, target, **UPSERT, nul_characters="replace", verify_after=True)

    assert target.all("t") == [(1, 's:6:"\ufffd*\ufffdkey";', b"\0"), (2, None, None)]
    assert report["tables"][0]["nul_characters"] == 2
    assert "2 NUL characters were written as U+FFFD" in warnings(report)
    assert not stream(source, target).verify()["equal"]


def test_a_target_that_holds_nul_keeps_it(new_db):
    source, target = new_db("mariadb"), new_db("sqlite")
    source.run("CREATE TABLE t (v text)").insert("t", [(SERIALIZED,)])
    run(source, target, nul_characters="replace", verify_after=True)
    assert target.all("t") == [(SERIALIZED,)]


def test_cdc_replaces_nul_too_and_refuses_it_in_a_key(new_db):
    source, target = new_db("mariadb"), new_db("postgres")
    source.run("CREATE TABLE t (id varchar(9) PRIMARY KEY, v text)").insert("t", [("a", "\0")])
    replica = stream(source, target, mode="cdc", name=source.name, schema_policy="evolve", nul_characters="replace")
    replica.run()
    source.insert("t", [("b", "x\0")])
    assert replica.verify()["equal"]
    assert target.all("t") == [("a", "\ufffd"), ("b", "x\ufffd")]
    source.insert("t", [("c\0", "")])
    with pytest.raises(DataError, match="NUL"):
        replica.run()


def test_the_error_and_the_rejects_file_both_offer_the_replacement(new_db, tmp_path):
    source = new_db("sqlite").run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    source.insert("t", [(1, "a"), (2, "\0")])
    target = new_db("postgres")
    run(source, target, max_bad_rows=1, rejects=str(tmp_path / "bad.jsonl"))
    assert json.loads((tmp_path / "bad.jsonl").read_text())["reason"] == (
        r"'\x00' holds a NUL character, which only a binary type can keep; "
        "in text that is no key, nul_characters='replace' writes U+FFFD for it. "
        "Correct the value, leave the row out with where, or give the column another type (types=)."
    )

    with pytest.raises(DataError) as raised:
        run(source, new_db("postgres"))
    assert {"nul_characters": "replace"} in [remedy.sets for remedy in raised.value.remedies]
    assert {"where", "types"} <= {remedy.uses for remedy in raised.value.remedies}
