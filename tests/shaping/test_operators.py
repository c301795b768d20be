"""The shaping options as arguments of the operators and the task group, run by `dag.test()`."""

import hmac
import json

import pytest
from airflow.sdk import DAG, task
from airflow.serialization.serialized_objects import DagSerialization

from airflow_streams_provider import (
    CdcApplyOperator,
    CdcTeardownOperator,
    ConfigError,
    LoadOperator,
    SchemaPolicyOperator,
    Stream,
    StreamTaskGroup,
    VerifyOperator,
    connections,
)
from tests.support.streams import KEEP, REFRESH
from tests.surfaces.conftest import connect, dwh, metadata, run_dag, shop  # noqa: F401
from tests.surfaces.test_examples import example  # noqa: F401
from tests.surfaces.test_operators import ENDS, new_dag

# ruff: noqa: F811 - the fixtures above are arguments below
pytestmark = pytest.mark.xdist_group("dag_test")
KEY = "a key that no XCom may hold"
EVERY_OPTION = {
    "target_name": "raw_{table}",
    "naming": "snake_case",
    "exclude_columns": ["updated_at"],
    "mask": {"name": "hash"},
    "mask_key": "mask_key",
    "type_map": {"integer": "bigint"},
    "loaded_at": "_loaded_at",
    "shard": {"tenant": "t01"},
    "soft_delete": "gone_at",
    "delete_missing": True,
    "write_mode": "upsert",
}


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_MASK_KEY", json.dumps({"conn_type": "generic", "password": KEY}))


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


def test_every_operator_and_the_group_make_the_same_stream_and_look_up_no_connection(monkeypatch):
    monkeypatch.setattr(connections, "find_connection", pytest.fail)
    monkeypatch.setattr("airflow.sdk.Connection.get", pytest.fail)
    options = ENDS | KEEP | EVERY_OPTION
    cdc = options | {"name": "n", "delete_missing": None}

    def parsed():
        with DAG("same") as dag:
            for operator in (SchemaPolicyOperator, LoadOperator, VerifyOperator):
                operator(task_id=operator.__name__, **options)
            StreamTaskGroup("group", **options)
            StreamTaskGroup("split", split=True, **options)
            CdcApplyOperator(task_id="cdc_apply", **cdc)
            CdcTeardownOperator(task_id="cdc_teardown", **cdc)
            LoadOperator.partial(task_id="mapped", **options).expand(name=["a"])
        return dag

    for operator in parsed().tasks:
        operator = operator.unmap({"part": {}}) if operator.task_id == "split.write" else operator
        if operator.task_id != "mapped":
            expected = Stream(**cdc, mode="cdc") if operator.task_id.startswith("cdc") else Stream(**options)
            assert operator._build_stream() == expected, operator.task_id
    serialized = json.dumps(DagSerialization.to_dict(parsed()))
    assert serialized == json.dumps(DagSerialization.to_dict(parsed()))
    assert DagSerialization.from_dict(json.loads(serialized)).get_task("LoadOperator").shard == {"tenant": "t01"}


def test_default_args_add_the_shaping_that_a_stream_leaves_unset():
    own = Stream(**ENDS, **KEEP, naming="lower", write_mode="upsert")
    with new_dag(default_args={"mask": {"ssn": "null"}, "naming": "snake_case", "delete_missing": True}) as dag:
        LoadOperator(task_id="load", stream=own)
        StreamTaskGroup("group", stream=own)
    assert [t._build_stream() for t in dag.tasks] == [own.replace(mask={"ssn": "null"})] * 5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"naming": "camel"}, "'lower' or 'snake_case'"), ({"mask": {"a": "sha"}}, "'hash', 'null' or 'plain'")],
)
def test_a_wrong_rule_fails_when_the_dag_is_parsed(wrong, message):
    with new_dag():
        for build in (LoadOperator, LoadOperator.partial):
            with pytest.raises(ConfigError, match=message):
                build(task_id="t", **ENDS, **wrong)


def test_a_history_is_created_then_filled_by_mapped_shards_and_verified(run_dag, shop, dwh):
    @task
    def give(value):
        return value

    options = {"tables": "customers", "write_mode": "history", "mask": {"name": "hash"}}
    options |= {"target_name": "{{ params.prefix }}_{table}", "mask_key": "{{ params.key }}"}
    params = {"prefix": "raw", "key": "mask_key", "tenant": "t02"}
    with new_dag(default_args=ENDS | options, params=params) as dag:
        create = SchemaPolicyOperator(task_id="create", shard={"tenant": "t01"}, **KEEP)
        load = LoadOperator.partial(task_id="load").expand(shard=give([{"tenant": "t01"}, {"tenant": "t02"}]))
        create >> load >> VerifyOperator(task_id="verify", shard={"tenant": "{{ params.tenant }}"})
        create >> LoadOperator(task_id="lost", shard=give(None), tables="orders", **REFRESH)

    done = run_dag(dag)

    assert [name for name, state in done.states.items() if state != "success"] == ["lost"]
    assert dwh.tables() == ["raw_customers"]
    assert dwh.rows("SELECT tenant, id, name, _valid_to FROM raw_customers ORDER BY 1, 2") == [
        (tenant, number, hashed(name), None) for tenant in ("t01", "t02") for number, name in ((1, "one"), (2, "two"))
    ]
    assert done.results["verify"]["tables"][0]["rows_target"] == 2
    assert KEY not in repr(done.results)


def test_a_mapped_task_is_labelled_with_its_shard():
    with new_dag():
        assert LoadOperator(task_id="t", **ENDS, shard={"region": "eu", "tenant": 7}).map_label(0) == "eu, 7"


def test_a_database_of_several_schemas_lands_for_dbt(example, run_dag, new_db, connect, dwh):
    from airflow.models.asset import AssetModel
    from airflow.utils.session import create_session
    from sqlalchemy import select

    app = connect("app", new_db("postgres")).run(
        "CREATE SCHEMA crm; CREATE SCHEMA billing",
        'CREATE TABLE crm."Customers" ("CustomerId" int PRIMARY KEY, "Email" text UNIQUE, "PasswordHash" text, '
        "city text)",
        'CREATE TABLE billing."InvoiceLines" ("LineId" int PRIMARY KEY, "CustomerId" int REFERENCES crm."Customers", '
        '"BillingEmail" text, "NetTotal" int)',
        """INSERT INTO crm."Customers" VALUES (1, 'ada@example.com', 'hunter2', 'Rome'), (2, NULL, 'x', 'Oslo'),
            (3, 'eve@example.com', 'y', 'Lima')""",
        """INSERT INTO billing."InvoiceLines" VALUES (1, 1, 'ada@example.com', 10), (2, 2, NULL, 20)""",
    )
    dag = example("land_for_dbt")
    assert run_dag(dag).state == "success"
    first_load = dwh.value("SELECT max(_loaded_at) FROM landing.raw_billing_invoice_lines")
    app.run(
        """UPDATE crm."Customers" SET city = 'Bern' WHERE "CustomerId" = 1""",
        """UPDATE crm."Customers" SET "PasswordHash" = 'swordfish' WHERE "CustomerId" = 2""",
        """DELETE FROM crm."Customers" WHERE "CustomerId" = 3""",
        """UPDATE billing."InvoiceLines" SET "NetTotal" = 21 WHERE "LineId" = 2""",
    )

    done = run_dag(dag)

    assert done.state == "success"
    columns = (
        "SELECT table_name, string_agg(column_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns"
    )
    assert dict(dwh.rows(f"{columns} WHERE table_schema = 'landing' AND table_name ^@ 'raw' GROUP BY 1")) == {
        "raw_crm_customers": "customer_id email city _loaded_at _valid_from _valid_to",
        "raw_billing_invoice_lines": "line_id customer_id billing_email net_total _loaded_at",
    }
    versions = "SELECT customer_id, email, city, _valid_to IS NULL FROM landing.raw_crm_customers"
    assert dwh.rows(f"{versions} ORDER BY 1, _valid_from") == [
        (1, hashed("ada@example.com"), "Rome", False),
        (1, hashed("ada@example.com"), "Bern", True),
        (2, None, "Oslo", True),
        (3, hashed("eve@example.com"), "Lima", False),
    ]
    lines = f"SELECT billing_email, net_total, _loaded_at > '{first_load}' FROM landing.raw_billing_invoice_lines"
    assert dwh.rows(f"{lines} ORDER BY line_id") == [(hashed("ada@example.com"), 10, False), (None, 21, True)]
    assert not any(secret in repr(done.results) for secret in (KEY, "ada@", "hunter2", "swordfish"))
    with create_session() as session:
        uris = set(session.scalars(select(AssetModel.uri)))
    assert f"postgres://127.0.0.1:{dwh.place}/{dwh.name}/landing/raw_crm_customers" in uris
