"""What `airflow_internals.py` relies on. A failure here means that a release of Airflow has changed it."""

import inspect
import sys

import pytest

from airflow_streams_provider import airflow_internals


def test_redact_hides_what_mask_secret_was_given():
    from airflow.sdk.log import mask_secret

    mask_secret("contract-9d41c7")
    assert airflow_internals.redact("a contract-9d41c7 b") == "a *** b"


def test_only_a_task_has_a_channel_to_its_supervisor(monkeypatch):
    from airflow.sdk.execution_time import task_runner

    assert "SUPERVISOR_COMMS" in task_runner.__annotations__
    monkeypatch.delattr(task_runner, "SUPERVISOR_COMMS", raising=False)  # an earlier `dag.test()` may have left it
    assert not airflow_internals.is_in_task()
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", object(), raising=False)
    assert airflow_internals.is_in_task()
    monkeypatch.delitem(sys.modules, task_runner.__name__)
    assert not airflow_internals.is_in_task()


def test_looking_for_a_connection_creates_no_metadata_database(monkeypatch, tmp_path):
    from airflow.secrets.metastore import MetastoreBackend

    inspect.signature(MetastoreBackend().get_connection).bind("conn_id")
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{tmp_path}/airflow.db")
    assert airflow_internals.connection_from_metadata_database("missing") is None
    assert list(tmp_path.iterdir()) == []


def test_new_sees_the_written_arguments_and_init_sees_default_args_too():
    from airflow.sdk import DAG, BaseOperator

    class Probe(BaseOperator):
        def __new__(cls, **kwargs):
            self = super().__new__(cls)
            airflow_internals.set_before_init(self, "written", set(kwargs))
            return self

        def __init__(self, *, colour=None, **kwargs):
            super().__init__(**kwargs)
            self.colour = colour
            self.inherited = airflow_internals.default_argument_names(kwargs)

    with DAG("contract", default_args={"colour": "red"}):
        task = Probe(task_id="probe")

    assert (task.written, task.colour) == ({"task_id"}, "red")
    assert "colour" in task.inherited


def test_an_xcom_is_sent_to_the_supervisor_as_it_is(monkeypatch):
    from airflow.sdk.execution_time import task_runner

    sent = []

    class Supervisor:
        def send(self, msg):
            sent.append(msg)

    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", Supervisor(), raising=False)
    ids = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": 2}

    airflow_internals.set_xcom_in_database("page", "text", ids)

    (message,) = sent
    assert (message.key, message.value) == ("page", "text")
    assert {name: getattr(message, name) for name in ids} == ids


@pytest.mark.parametrize("column", ["key", "value", "timestamp", "dag_id", "run_id", "task_id", "map_index"])
def test_xcoms_can_be_selected_by(column):
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    assert callable(create_session) and hasattr(XComModel, column)


def test_the_check_of_access_to_xcoms_needs_a_request_and_a_user():
    assert {"request", "user"} <= inspect.signature(airflow_internals.xcom_access_check()).parameters.keys()
