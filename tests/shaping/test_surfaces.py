"""The shaping options in plans, pages, lineage, stream files and on the command line."""

import hmac
import json
import re

import jsonschema
import pytest
import yaml

from airflow_streams_provider import ConfigError, Files, Stream, Table
from airflow_streams_provider.config.json_schema import json_schema
from airflow_streams_provider.config.stream_file import STREAM_KEYS, TABLE_KEYS
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.page.outcome import Outcome
from airflow_streams_provider.reports import render_page
from tests.cdc.replica import Replica
from tests.support.streams import UPSERT, stream

KEY = "a key that no plan may show"
USERS = 'CREATE TABLE "AppUser" (id int PRIMARY KEY, "eMail" varchar(80), ssn varchar(11), password text, age int)'
SHAPED = {
    "target_name": "raw_{table}",
    "naming": "snake_case",
    "exclude_columns": ["pass*"],
    "mask": {"email": "hash", "ssn": "null"},
    "mask_key": "pepper",
    "loaded_at": "_loaded_at",
    "shard": {"tenant": "t01"},
}
ENDS = "source: {connections: [{connectionId: a}]}\ntarget: {id: b}\n"


@pytest.fixture(autouse=True)
def pepper(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", json.dumps({"conn_type": "generic", "password": KEY}))


def with_users(db):
    return db.run(USERS).insert("AppUser", [(1, "ada@example.com", "111-11", "hunter2", 36)])


def outcome_of(command, shaped):
    runner = shaped.runner()
    return Outcome(command, shaped, plans=runner.plans, result=getattr(runner, command)(Job(shaped)))


def page_rows(outcome):
    """The cells of the rows that show columns side by side."""
    html = render_page([outcome]).decode().partition("Columns, side by side")[2]
    rows = re.findall(r"<tr.*?</tr>", html, re.DOTALL)
    return [" ".join(re.sub(r"<.*?>", " ", row).split()) for row in rows]


# The plan


def test_the_plan_shows_each_column_beside_its_target_and_its_rule(new_db):
    tables = [Table("AppUser", rename={"age": "years"}, types={"age": "bigint"})]
    options = {**UPSERT, **SHAPED, "tables": tables, "delete_missing": True, "soft_delete": "gone_at"}
    outcome = outcome_of("plan", stream(with_users(new_db("postgres")), new_db("postgres"), **options))
    review = outcome.result

    lines = str(review).partition("  columns\n")[2].partition("\n\n")[0].splitlines()
    assert [re.split(r" {2,}", line.strip()) for line in lines] == [
        ["(added)", "-> tenant", "varchar(64)", "shard 't01'"],
        ["id", "integer", "-> id", "integer"],
        ["eMail", "character varying(80)", "-> e_mail", "varchar(64)", "renamed, masked with a hash"],
        ["ssn", "character varying(11)", "-> ssn", "character varying(11)", "masked with NULL"],
        ["age", "integer", "-> years", "bigint", "renamed, as bigint"],
        ["(added)", "-> _loaded_at", "timestamptz", "time of the last change"],
        ["(added)", "-> gone_at", "timestamptz", "time of the delete"],
        ["password", "text", "excluded"],
    ]
    assert len({line.index("->") for line in lines[:-1]}) == 1
    columns = review.as_dict()["tables"][0]["columns"]
    assert list(columns[-1]) == ["source", "source_type", "target", "target_type", "rules"]
    assert list(columns[-1].values()) == ["password", "text", None, None, ["excluded"]]
    assert {"password text none excluded", "age integer years bigint renamed, as bigint"} <= set(page_rows(outcome))
    assert KEY not in f"{review} {json.dumps(review.as_dict())} {render_page([outcome])} {outcome!r}"


def test_a_table_with_no_rule_lists_its_columns_only_as_data(new_db):
    outcome = outcome_of("plan", stream(with_users(new_db("sqlite")), new_db("sqlite")))
    assert "  columns" not in str(outcome.result)
    assert not page_rows(outcome)[0].endswith("Rule")
    assert [column["target"] for column in outcome.result.tables[0]["columns"]][:2] == ["id", "eMail"]


def test_a_refused_plan_shows_which_columns_the_target_lacks(new_db):
    source, target = with_users(new_db("sqlite")), new_db("sqlite").run(USERS)
    review = stream(source, target, schema_policy="validate_existing", write_mode="history").plan()
    assert review.errors
    assert re.search(r"\(added\) +-> _valid_to +\(missing\) +end of the version", str(review))


def test_the_labels_of_a_hashed_or_excluded_enum_are_not_shown(new_db):
    source = new_db("mariadb").run("CREATE TABLE t (id int, a enum('gout') DEFAULT 'gout', b set('flu') COMMENT 'flu')")
    options = {"mask": {"a": "hash"}, "mask_key": "pepper", "exclude_columns": ["b"]}
    outcome = outcome_of("plan", stream(source, new_db("sqlite"), **options))
    assert [column["source_type"] for column in outcome.result.tables[0]["columns"]][1:] == ["enum", "set"]
    assert not re.search(r"\b(gout|flu)\b", f"{outcome.result} {render_page([outcome])}")


# Lineage


@pytest.mark.parametrize("route", ["load", "cdc", "files"])
def test_lineage_follows_renames_flags_masks_and_lacks_excluded_columns(new_db, tmp_path, route):
    from airflow_streams_provider.operators.lineage import lineage_of

    source = with_users(new_db("postgres"))
    if route == "cdc":
        shaped = Replica(source, new_db("sqlite")).stream(**SHAPED)
        shaped.run()
        source.run('UPDATE "AppUser" SET age = 37')
    elif route == "files":
        shaped = stream(source, Files(f"{tmp_path}/", format="parquet"), **SHAPED | {"shard": None})
    else:
        shaped = stream(source, new_db("sqlite"), **UPSERT, **SHAPED)

    lineage = lineage_of(outcome_of("run", shaped))

    (read,), (written,) = lineage.inputs, lineage.outputs
    assert (read.name, written.name.rpartition("/")[2]) == (f"{source.name}.public.AppUser", "raw_app_user")
    assert [(field.name, field.type) for field in read.facets["schema"].fields] == [
        ("id", "integer"),
        ("eMail", "character varying(80)"),
        ("ssn", "character varying(11)"),
        ("age", "integer"),
    ]
    origins = {name: found.inputFields[0] for name, found in written.facets["columnLineage"].fields.items()}
    assert {name: (origin.field, bool(origin.transformations[0].masking)) for name, origin in origins.items()} == {
        "id": ("id", False),
        "e_mail": ("eMail", True),
        "ssn": ("ssn", True),
        "age": ("age", False),
    }
    assert "_loaded_at" in [field.name for field in written.facets["schema"].fields]
    assert not re.search(f"password|{KEY}", repr(lineage))


# Stream files


@pytest.mark.parametrize(("name", "dump"), [("s.json", json.dumps), ("s.yaml", yaml.safe_dump)])
def test_a_stream_file_has_every_option(tmp_path, name, dump):
    table = {"name": "t", "rename": {"a": "b"}, "excludeColumns": "c", "mask": {"d": None}, "writeMode": "history"}
    document = {
        "source": {"connections": [{"connectionId": "a", "tables": [table]}]},
        "target": {"id": "b"},
        "targetName": "raw_{table}",
        "naming": "snake_case",
        "excludeColumns": ["pass*"],
        "loadedAt": "_loaded_at",
        "mask": {"email": "hash", "ssn": None},
        "maskKey": "pepper",
        "typeMap": {"tinyint(1)": "boolean"},
        "shard": {"tenant": 7, "code": "7", "agent": "007"},
        "softDelete": "gone",
        "deleteMissing": True,
    }
    (tmp_path / name).write_text(dump(document))
    jsonschema.validate(document, json_schema())

    assert Stream.from_file(tmp_path / name) == Stream(
        source="a",
        target="b",
        tables=[Table("t", rename={"a": "b"}, exclude_columns=["c"], mask={"d": "null"}, write_mode="history")],
        **SHAPED | {"shard": {"tenant": 7, "code": "7", "agent": "007"}},
        type_map={"tinyint(1)": "boolean"},
        soft_delete="gone",
        delete_missing=True,
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mask: # {ssn: null}", "mask at the top level has no value"),
        ("excludeColumns:", "excludeColumns at the top level has no value"),
        ("shard:", "shard at the top level has no value"),
        ("exclude_columns: [a]", "Did you mean 'excludeColumns'"),
        ("mask: {a: sha}", "'hash', 'null' or 'plain', not 'sha'"),
        ("mask: {a: hash}", "needs mask_key"),
        ("mask: [a]", "mask: input should be a valid dictionary"),
        ("naming: camel", "'lower' or 'snake_case'"),
    ],
)
def test_a_wrong_rule_in_a_stream_file_is_refused(tmp_path, line, message):
    (tmp_path / "s.yaml").write_text(ENDS + line)
    with pytest.raises(ConfigError, match=message):
        Stream.from_file(tmp_path / "s.yaml")


def test_the_json_schema_describes_each_option_and_knows_the_rules():
    schema = json_schema()
    connection = schema["properties"]["source"]["properties"]["connections"]["items"]
    table = connection["properties"]["tables"]["items"]["anyOf"][1]
    for keys, block in ((STREAM_KEYS, schema), (TABLE_KEYS, table)):
        assert [key for key in keys if "description" not in block["properties"][key]] == []
    for wrong in ({"mask": {"a": "sha"}}, {"naming": "camel"}, {"shard": {"a": [1]}}, {"shard": "a"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(ENDS) | wrong, schema)


# The command line


def settings(*texts):
    return [word for text in texts for word in ("--set", text)]


def test_set_takes_mappings_and_the_options_of_a_table(command, new_db):
    source, target = with_users(new_db("sqlite")), new_db("sqlite")
    given = settings("mask.eMail=hash", "mask.ssn=null", "mask-key=pepper", "exclude_columns=pass*", "shard.tenant=7")
    given += settings("shard.agent=007", 'table.rename={"age": "years"}', "naming=lower", "target_name=raw_{table}")

    done = command("copy", source.id, target.id, "-t", "AppUser", "--schema-policy=evolve", "--verify", *given)

    assert done.status == 0, done.err
    assert list(target.columns("raw_appuser")) == ["tenant", "agent", "id", "email", "ssn", "years"]
    hashed = hmac.new(KEY.encode(), b"ada@example.com", "sha256").hexdigest()
    assert target.all("raw_appuser") == [(7, "007", 1, hashed, None, 36)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["mask=email"], "mask is a mapping. Give each entry as mask.KEY=VALUE"),
        (['mask={"a": "null", "a": "hash"}'], "mask: the key 'a' stands twice"),
        (["mask.a=null", "mask.a=hash"], "mask is given 'a' twice"),
        (["mask.a=null", 'mask={"b": "null"}'], "mask is given twice"),
        (['mask={"b": "null"}', "mask.a=null"], "mask is given twice"),
        (["naming.a=lower"], "naming is no mapping"),
        (["rename.a=b"], "write table.rename"),
        (["table.rename.a=b"], "applies to each --table"),
        (["msak.a=null"], "Did you mean 'mask'"),
    ],
)
def test_a_wrong_mapping_is_wrong_usage(command, texts, message):
    done = command("copy", "a", "b", *settings(*texts))
    assert done.status == 2
    assert message in " ".join(done.err.split())
