"""The operators and the task group, run by `dag.test()`."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from airflow.sdk import DAG, task, task_group
from airflow.serialization.serialized_objects import DagSerialization

from airflow_streams_provider import (
    ConfigError,
    Database,
    LoadOperator,
    SchemaPolicy,
    SchemaPolicyOperator,
    Stream,
    StreamTaskGroup,
    Table,
)
from airflow_streams_provider.operators.attempt import templated_targets
from airflow_streams_provider.task_groups import GROUP_ARGUMENTS, TASK_ARGUMENTS
from tests.support.equality import assert_same
from tests.support.streams import KEEP, REFRESH, UPSERT

pytestmark = pytest.mark.xdist_group("dag_test")
ENDS = {"source": "shop", "target": "dwh"}
RETRIED = {"retries": 1, "retry_delay": timedelta()}
DAY = datetime(2026, 1, 2, tzinfo=UTC)


def new_dag(**options):
    return DAG(f"dag_{uuid4().hex[:8]}", **options)


@pytest.fixture
def failures():
    """The errors of a DAG's tasks. Give `failures.args` as its default_args."""

    class Failures(dict):
        @property
        def args(self):
            return RETRIED | {"on_failure_callback": lambda c: errors.update({c["ti"].task_id: str(c["exception"])})}

    errors = Failures()
    return errors


def test_each_iteration_of_a_loop_writes_once(run_dag, shop, dwh, tmp_path):
    failed = set()

    def fail_once(context, _):
        if context["loop"].index not in failed:
            failed.add(context["loop"].index)
            raise RuntimeError("after the commit")

    @task_group
    def pages():
        tables = [Table("orders", columns=["total"], where="id = {{ loop.index }}")]
        appending = Stream(**ENDS, **KEEP, tables=tables, write_mode="append", report_to=str(tmp_path))
        LoadOperator(task_id="load", stream=appending, post_execute=fail_once, **RETRIED)

    dwh.run("CREATE TABLE orders (total int)")
    with new_dag() as dag:
        pages.loop(max_iterations=3)

    assert run_dag(dag).state == "success"
    assert dwh.all("orders") == [(0,), (1,), (2,)]
    assert len({page.parent for page in tmp_path.rglob("*.html")}) == 3


def test_operators_that_one_task_executes_each_write_once(run_dag, shop, dwh):
    waiting = [1, 2, 3, 3]

    @task(**RETRIED)
    def by_hand(**context):
        while waiting:
            tables = [Table("orders", columns=["total"], where=f"id = {waiting[0]}")]
            LoadOperator(task_id="inner", **ENDS, tables=tables, write_mode="append").execute(context)
            if waiting[0] == 2 and context["ti"].try_number == 1:
                raise RuntimeError("after the commit")
            waiting.pop(0)

    dwh.run("CREATE TABLE orders (total int)")
    with new_dag() as dag:
        by_hand()

    assert run_dag(dag).state == "success"
    assert dwh.all("orders") == [(0,), (1,), (2,), (2,)]


def test_each_phase_does_its_own_work_and_no_more(run_dag, shop, dwh):
    seen = {}

    @task
    def look(phase):
        made = "orders" in dwh.tables()
        seen[phase] = made and (len(dwh.all("orders")), len(dwh.indexes("orders")), len(dwh.foreign_keys("orders")))

    with new_dag() as dag:
        last = []
        for phase in ("validate", "create", "write", "finalize"):
            operator = LoadOperator if phase == "write" else SchemaPolicyOperator
            last = last >> operator(task_id=phase, phase=phase, **ENDS) >> look(phase)

    assert run_dag(dag).state == "success"
    assert seen == {"validate": False, "create": (0, 0, 0), "write": (3, 1, 0), "finalize": (3, 2, 1)}


def test_operators_with_no_phase_create_and_then_load(run_dag, shop, dwh):
    with new_dag(default_args=ENDS) as dag:
        SchemaPolicyOperator(task_id="create", schema_policy=SchemaPolicy.FAIL_IF_EXISTS) >> LoadOperator(
            task_id="load"
        )

    results = run_dag(dag).results

    assert [(t["action"], t["rows_written"]) for t in results["create"]["tables"]] == [("create", 0)] * 2
    assert results["load"].keys() == {"tables", "warnings", "seconds"}
    assert_same(shop, dwh)
    assert dwh.definition("orders") == shop.definition("orders")


def test_templates_are_filled_in_everywhere_and_a_shared_stream_stays_as_it_was(run_dag, shop, dwh, tmp_path):
    (tmp_path / "orders.sql").write_text("SELECT id FROM orders WHERE ordered_at < '{{ ds }}'")
    (tmp_path / "check.sql").write_text("SELECT count(*) = 1 FROM day_{{ ds_nodash }}.{{ task.task_id }}")
    shared = Stream(
        source="{{ params.source }}",
        target=Database("dwh", schema="day_{{ ds_nodash }}"),
        tables=[Table("early", query="orders.sql", target_name="{{ task.task_id }}")],
        check_sql="check.sql",
        **KEEP,
    )
    with new_dag(params={"source": "shop"}, template_searchpath=str(tmp_path)) as dag:
        LoadOperator(task_id="a", stream=shared)
        LoadOperator(task_id="b", stream=shared)
        filtered = Table("orders", target_name="c", where="ordered_at = '{{ ds }}'", columns=["{{ 'id' }}"])
        LoadOperator(task_id="c", stream=shared, tables=[filtered])

    assert run_dag(dag, logical_date=DAY).state == "success"
    assert [dwh.rows(f"SELECT * FROM day_20260102.{name}") for name in "abc"] == [[(1,)], [(1,)], [(2,)]]
    assert shared.source.conn_id == "{{ params.source }}"


@pytest.mark.parametrize("native", [False, True])
def test_one_template_may_give_a_list_of_names(run_dag, shop, dwh, native):
    shop.run('CREATE TABLE "1_0" (id int)', "CREATE TABLE other (id int)")
    params = {"tables": ["customers", "orders", "other"], "skip": ["orders", "other"], "none": []}
    with new_dag(params=params, render_template_as_native_obj=native) as dag:
        options = {"exclude": "{{ params.skip }}", "full_refresh": "{{ params.none }}"}
        StreamTaskGroup("group", **ENDS, tables="{{ params.tables }}", structure_only=True, **options)
        LoadOperator(task_id="digits", source="shop", target=Database("dwh", schema="{{ 7 }}"), tables="1_0", **KEEP)

    assert run_dag(dag).state == "success"
    assert dwh.tables() == ["customers"]
    assert dwh.rows('SELECT * FROM "7"."1_0"') == []


def test_default_args_fill_arguments_but_never_override_a_stream(run_dag, shop, dwh):
    Stream(**ENDS, tables=[Table("customers", target_name="a")]).run()
    dwh.run("INSERT INTO a VALUES (9, 'kept', now())")
    own = Stream(**ENDS, tables=[Table("customers", target_name="a")], **UPSERT)
    with new_dag(default_args=ENDS | REFRESH) as dag:
        LoadOperator(task_id="single", stream=own)
        LoadOperator.partial(task_id="mapped", stream=own).expand(name=["x"])
        StreamTaskGroup("inherits", tables=["customers"])
    with new_dag(default_args=ENDS | REFRESH):
        assert StreamTaskGroup("group", stream=own).children["group.write"]._build_stream() == own
        beside = LoadOperator(task_id="beside", stream=own, write_mode="truncate_and_load")
        assert beside._build_stream().write_mode == "truncate_and_load"

    assert run_dag(dag).state == "success"
    assert [row[0] for row in dwh.all("a")] == [1, 2, 9]
    assert_same(shop, dwh, "customers")


def test_arguments_may_come_from_other_tasks(run_dag, shop, dwh):
    @task
    def give(value):
        return value

    with new_dag() as dag:
        StreamTaskGroup("group", source=give("shop"), target="dwh", tables=give(["customers"]))

    assert dag.get_task("group.validate").upstream_task_ids == {"give", "give__1"}
    assert run_dag(dag).state == "success"
    assert dwh.tables() == ["customers"]
    assert_same(shop, dwh, "customers")


def test_tables_that_come_out_as_nothing_do_not_select_everything(run_dag, shop, dwh, failures):
    @task
    def give(value):
        return value

    with new_dag(default_args=ENDS | KEEP | failures.args) as dag:
        LoadOperator(task_id="none", tables=give(None))
        LoadOperator(task_id="empty", tables=give([]))

    run_dag(dag)
    assert "would select every table" in failures["none"]
    assert "tables is empty" in failures["empty"]
    assert dwh.every_table() == []


def test_mapped_tasks_load_a_table_each(run_dag, shop, dwh):
    stream = Stream(source="shop", target=Database("{{ 'dwh' }}"), **UPSERT)
    with new_dag() as dag:
        LoadOperator.partial(task_id="load", stream=stream).expand(tables=["customers", [Table("orders")]])

    results = run_dag(dag).results

    assert {key: report["tables"][0]["name"] for key, report in results.items()} == {
        "load[0]": "customers",
        "load[1]": "orders",
    }
    assert_same(shop, dwh)


def test_templated_connection_id_does_not_give_a_backfill_run_a_target_of_its_own():
    declared = Stream(source="shop", target="{{ var.value.dwh }}", tables=[Table("orders", where="total > 0")])
    rendered = declared.replace(target="dwh")

    assert templated_targets(declared, rendered) == set()
    assert templated_targets(declared.replace(target=Database("dwh", schema="{{ ds }}")), rendered) == {"orders"}


def test_no_option_of_a_stream_is_named_like_an_argument_that_the_group_gives_to_airflow():
    assert Stream.model_fields.keys().isdisjoint(GROUP_ARGUMENTS | TASK_ARGUMENTS | {"stream", "split"})


def test_group_that_is_not_atomic_empties_in_a_task_of_its_own(run_dag, shop, dwh):
    with new_dag() as dag:
        StreamTaskGroup("g", **ENDS, **REFRESH, atomic=False, check_sql="SELECT {{ dag_run.conf.ok }}")

    assert [t.task_id[2:] for t in dag.topological_sort()] == ["validate", "create", "truncate", "write", "finalize"]
    assert run_dag(dag, run_conf={"ok": True}).state == "success"
    assert_same(shop, dwh)
    assert run_dag(dag, run_conf={"ok": False}).states["g.write"] == "failed"
    assert dwh.all("orders") == []


def test_refusal_is_not_retried_and_a_lost_connection_is(run_dag, shop, dwh, failures):
    hang_up = "SELECT pg_terminate_backend(pg_backend_pid())"
    with new_dag(default_args=ENDS | failures.args) as dag:
        LoadOperator(task_id="refused", tables="orders")
        LoadOperator(task_id="unknown", source="nowhere")
        LoadOperator(task_id="rendered", stream=Stream(**ENDS, tables=[Table("orders", where="{{ '' }}")]))
        LoadOperator.partial(task_id="unmapped").expand(write_mode=["upsret"])
        LoadOperator(task_id="lost", stream=Stream(**ENDS, **KEEP, check_sql=hang_up))

    done = run_dag(dag)

    assert done.tries == {"refused": 1, "unknown": 2, "rendered": 1, "unmapped[0]": 1, "lost": 2}
    assert set(done.states.values()) == {"failed"}
    assert "missing in the target" in failures["refused"]
    assert "AIRFLOW_CONN_NOWHERE" in failures["unknown"]


def test_retry_after_the_commit_appends_nothing_twice(run_dag, shop, dwh):
    def fail_once(context, result):
        assert context["ti"].try_number > 1

    class Flaky(LoadOperator):
        def execute(self, context):
            fail_once(context, result := super().execute(context))
            return result

    with new_dag(default_args=RETRIED) as dag:
        Flaky(task_id="load", **ENDS, tables=[Table("orders", columns=["total"])], **KEEP, write_mode="append")

    assert run_dag(dag).tries == {"load": 2}
    assert dwh.all("orders") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(
    ("schedule", "date", "cause"), [("@daily", DAY, "holds no time"), (None, None, "no data interval")]
)
def test_window_with_no_interval_is_refused(run_dag, shop, dwh, failures, schedule, date, cause):
    with new_dag(schedule=schedule, default_args=failures.args) as dag:
        LoadOperator(task_id="load", **ENDS, tables=[Table("orders", window="ordered_at")], **UPSERT)

    assert run_dag(dag, logical_date=date).tries == {"load": 1}
    assert cause in failures["load"] and "CronDataIntervalTimetable" in failures["load"]
    assert dwh.every_table() == []


def test_file_with_several_sources_makes_a_group_for_each(run_dag, shop, dwh, tmp_path):
    connections = [{"connectionId": "shop", "tables": [name]} for name in ("customers", "orders")]
    path = tmp_path / "two parts.json"
    path.write_text(json.dumps({"source": {"connections": connections}, "target": {"id": "dwh"}}))
    with new_dag() as dag:
        group = StreamTaskGroup.from_file(path, retries=3)

    assert list(group.children) == ["two_parts.shop_1", "two_parts.shop_2"]
    assert {t.retries for t in dag.tasks} == {3}
    assert run_dag(dag).state == "success"
    assert_same(shop, dwh)


@pytest.mark.parametrize(
    "build",
    [
        lambda **given: LoadOperator(task_id="t", **given),
        lambda **given: SchemaPolicyOperator(task_id="t", **given),
        lambda **given: LoadOperator.partial(task_id="t", **given).expand(name=["a"]),
        lambda **given: StreamTaskGroup("g", **given),
    ],
    ids=["load", "schema", "partial", "group"],
)
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"write_mode": "upsret"}, "Did you mean 'upsert'"),
        ({"schema_policy": "create_missing"}, "Did you mean 'create_missing_only'"),
        ({"phase": "load"}, "phase"),
        ({"tables": []}, "tables is empty"),
        ({"tables": [5]}, "a name or a Table"),
        ({"source": "postgresql://me:hunter2@127.0.0.1/db"}, "A URL was given"),
    ],
)
def test_wrong_literal_fails_when_the_dag_is_parsed(build, wrong, message):
    with new_dag(), pytest.raises(ConfigError, match=message) as raised:
        build(**ENDS | wrong)
    assert "hunter2" not in str(raised.value)


def test_dag_serializes_the_same_each_time():
    def serialized():
        stream = Stream(**ENDS, tables=[Table("orders", cursor="id", lookback=5)], **UPSERT)
        with DAG("same") as dag:
            StreamTaskGroup("g", stream=stream, target=Database("dwh", schema="s"))
            LoadOperator.partial(task_id="m", stream=stream).expand(tables=[[Table("a")]])
        return json.dumps(DagSerialization.to_dict(dag))

    assert serialized() == serialized()
    restored = DagSerialization.from_dict(json.loads(serialized()))
    assert len(restored.tasks) == 5
    assert "cursor='id'" in restored.get_task("g.write").stream


def test_parsing_the_examples_imports_no_driver_pandas_or_arrow():
    script = """
import pathlib, runpy, sys, airflow.sdk
from airflow.sdk import DAG, BaseOperator
before = set(sys.modules)
for path in pathlib.Path("dags_examples").glob("*.py"):
    runpy.run_path(str(path))
print(*set(sys.modules) - before)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    imported = {name.partition(".")[0] for name in output.split()}
    assert "airflow_streams_provider" in imported
    assert not imported & {"psycopg", "psycopg2", "MySQLdb", "sqlite3", "pandas", "pyarrow", "numpy", "sqlglot"}
    assert not imported & {"duckdb", "deltalake", "pyiceberg"}


def test_airflow_lists_the_provider():
    listed = subprocess.check_output([sys.executable, "-m", "airflow", "providers", "list", "-o", "json"], text=True)
    assert '"airflow-streams-provider"' in listed
