"""A row whose key is hashed is never there twice, and a file's path or first row shows no covered value."""

import logging
from datetime import datetime

import pandas as pd
import pytest

from airflow_streams_provider import ConfigError, DataError, Files, PolicyError, Table
from airflow_streams_provider.core.masking import MaskRule, MaskRules
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.engines.records import read_changes
from tests.shaping.masks import KEY, SECRET, hashed, masked, use_key

BY_HASH = {
    "tables": [Table("t", primary_key="acct")],
    "schema_policy": "evolve",
    "write_mode": "upsert",
    "mask": {"acct": "hash"},
}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    use_key(monkeypatch)


@pytest.fixture
def target(new_db):
    return new_db("sqlite")


@pytest.fixture
def deliver(target, tmp_path):
    def deliver(*cells, text_columns=(), **options):
        path = tmp_path / "t.csv"
        path.write_text("acct,v\n" + "".join(f"{cell},1\n" for cell in cells))
        masked(Files(path, text_columns=text_columns), target, **BY_HASH, **options).run()

    return deliver


@pytest.mark.parametrize("options", [{}, {"transform": lambda frame: frame}], ids=["as read", "transformed"])
@pytest.mark.parametrize("cell", ['"1,234,567"', " 42", "42.50"])
def test_a_number_that_text_would_spell_otherwise_is_not_hashed_as_both(deliver, target, cell, options):
    deliver(cell, **options)
    for as_text in ({}, {"text_columns": ["acct"]}):
        with pytest.raises(PolicyError, match="equal values could get other hashes"):
            deliver(cell, "A7", **options, **as_text)
    assert len(target.all("t")) == 1


def test_plain_digits_go_with_text_and_other_numbers_do_once_they_are_named(deliver, target):
    deliver("42")
    deliver("42", "A7", " 5")
    deliver("42")
    with pytest.raises(PolicyError, match="Name it in text_columns"):
        deliver(" 5")
    deliver(" 5", text_columns=["acct"])
    assert {row[0] for row in target.all("t")} == {hashed("42"), hashed("A7"), hashed(" 5")}


@pytest.mark.parametrize("value", [42.0, datetime(2024, 1, 1), True])
def test_objects_whose_text_is_not_their_hashed_form_are_not_mixed_with_text(target, value):
    mixed = pd.DataFrame({"acct": [value, "A7"], "v": [1, 2]})
    with pytest.raises(DataError, match="Convert all its values to one type"):
        masked(mixed, target, **BY_HASH).run()
    with pytest.raises(DataError, match="Convert all its values to one type"):
        masked(mixed.astype(str), target, **BY_HASH, transform=lambda frame: mixed).run()
    with pytest.raises(DataError, match="Convert all its values to one type"):
        read_changes(mixed.assign(op="delete"), TableName("", "t"), MaskRules((MaskRule("acct", "hash"),)))


def test_integers_may_be_mixed_with_text(target):
    for keys in ([42.0], [42, "A7"]):
        masked(pd.DataFrame({"acct": keys, "v": 1}), target, **BY_HASH).run()
    assert {row[0] for row in target.all("t")} == {hashed("42"), hashed("A7")}


def test_a_hashed_key_whose_case_the_source_ignores_needs_a_way_to_lose_its_old_row(new_db, target):
    source = new_db("sqlite").run(
        "CREATE TABLE t (acct text COLLATE NOCASE PRIMARY KEY, v int)", "INSERT INTO t VALUES ('a', 1)"
    )
    stream = masked(source, target, **BY_HASH)
    with pytest.raises(PolicyError, match=r"whose case the source ignores.*delete_missing=True"):
        stream.run()
    lowered = Table("low", query="SELECT lower(acct) AS acct, v FROM t", primary_key="acct")
    for _ in range(2):
        stream.replace(delete_missing=True).run()
        stream.replace(tables=[lowered]).run()
        source.run("UPDATE t SET acct = 'A'")
    assert (target.all("t"), target.all("low")) == ([(hashed("A"), 1)], [(hashed("a"), 1)])


def test_a_shard_gets_a_new_key_by_an_upsert_that_deletes_missing_rows(new_db, target, monkeypatch):
    source = new_db("sqlite").run("CREATE TABLE t (acct text PRIMARY KEY, v int)", "INSERT INTO t VALUES ('a', 1)")
    for tenant, key in (("x", KEY), ("y", KEY), ("x", KEY + "2")):
        use_key(monkeypatch, key)
        masked(source, target, **BY_HASH, shard={"tenant": tenant}, delete_missing=True).run()
    rows = target.rows("SELECT tenant, acct FROM t ORDER BY 1")
    assert rows == [("x", hashed("a", KEY + "2")), ("y", hashed("a"))]


@pytest.mark.parametrize("content", ["id,n\n1,1\n2,2,2\n3,3\n", "id,email\n1,other\n2,\n"])
def test_a_covered_partition_folder_is_not_shown(target, tmp_path, caplog, content):
    folder = tmp_path / "t" / "day=7" / f"email={SECRET}"
    folder.mkdir(parents=True)
    (folder / "x.csv").write_text(content)
    (folder / "notes.bin").write_text("")
    caplog.set_level(logging.DEBUG)
    stream = masked(Files(tmp_path / "t"), target, mask={"email": "hash"})
    with pytest.raises(DataError, match=r"day=7/email=<not shown>/x\.csv") as raised:
        stream.run()
    stream = stream.replace(max_bad_rows=5, rejects=Files(tmp_path / "rejects.csv"))
    shown = [str(raised.value), stream.run(), stream.verify(), (tmp_path / "rejects.csv").read_text(), caplog.text]
    assert SECRET not in repr(shown)


def test_the_first_row_of_a_file_without_a_header_is_not_quoted_as_names(target, tmp_path):
    (tmp_path / "a.csv").write_text(f"bob,{SECRET}\nal,x\n")
    for has_other_file in (False, True):
        if has_other_file:
            (tmp_path / "b.csv").write_text("bob,acct\nal,x\n")
        with pytest.raises(ConfigError) as raised:
            masked(Files(f"{tmp_path}/*.csv"), target, **BY_HASH).run()
        assert SECRET not in str(raised.value)
