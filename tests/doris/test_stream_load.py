"""The HTTP side: redirects, credentials, Doris's answers, and silence."""

import ssl
import subprocess
import threading
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer

import pytest

from airflow_streams_provider import ConfigError, PolicyError, StreamError, TransientError
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.engines.doris import read_settings
from airflow_streams_provider.engines.doris.stream_load import StreamLoader
from tests.conformance.tables import NEW, OLD, make, rolled_back, try_task
from tests.support.servers import free_port
from tests.support.streams import REFRESH, UPSERT, run, stream

from .stand_in import PASSWORD, Backend, Frontend


def sent_to(cluster, node):
    return [headers for name, path, headers in cluster.requests if name == node and path.endswith("/t/_stream_load")]


def assert_no_password(caught, caplog):
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "s3cr3t" not in shown


def test_rows_go_only_to_the_backend_that_the_frontend_names(source, doris, cluster):
    run(make(source, NEW), doris.make().having(**{"sink.label-prefix": "nightly"}), **UPSERT)
    (asked,), (loaded,) = sent_to(cluster, "Frontend"), sent_to(cluster, "Backend")
    assert (asked["Content-Length"], loaded["Transfer-Encoding"], doris.all("t")) == ("0", "chunked", NEW)
    assert (loaded["Expect"], loaded["Authorization"]) == ("100-continue", asked["Authorization"])
    assert (loaded["strict_mode"], loaded["max_filter_ratio"], loaded["timezone"]) == ("true", "0", "+00:00")
    assert loaded["label"].startswith("nightly_")


def test_a_frontend_that_is_down_is_passed_over_and_backends_can_be_named(source, doris, cluster):
    make(source, NEW), doris.make()
    run(source, doris.having(fenodes=f"127.0.0.1:{free_port()}, 127.0.0.1:{cluster.frontend}"), **UPSERT)
    assert doris.all("t") == NEW
    run(source.run("UPDATE t SET n = 0"), doris.having(benodes=f"127.0.0.1:{cluster.backend}"), **UPSERT)
    assert (len(sent_to(cluster, "Frontend")), doris.value("SELECT max(n) FROM t")) == (1, 0)


def test_a_mysql_connection_with_fenodes_is_doris(source, doris):
    run(make(source, NEW), doris.register(conn_type="mysql"))
    assert (doris.all("t"), "streams__ledger" in doris.every_table()) == (NEW, True)


@pytest.fixture(scope="module")
def tls(running_cluster, tmp_path_factory):
    """The certificate, and the ports of a frontend and a backend that have it."""
    pem = tmp_path_factory.mktemp("tls") / "node.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node -addext"
    files = ["-keyout", pem.with_suffix(".key"), "-out", pem]
    subprocess.run([*new.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, pem.with_suffix(".key"))
    return pem, *(running_cluster.serve(ThreadingHTTPServer, node, context) for node in (Frontend, Backend))


def test_the_password_goes_to_no_unverified_host_and_never_down_to_http(
    source, doris, cluster, tls, monkeypatch, caplog
):
    pem, frontend, backend = tls
    make(source, NEW)
    secure = doris.make().having(fenodes=f"https://127.0.0.1:{frontend}")
    with pytest.raises(StreamError, match="certificate verify failed"):
        run(source, secure, **UPSERT)
    assert cluster.requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    with pytest.raises(ConfigError, match="would travel in the clear") as caught:
        run(source, secure, **UPSERT)
    assert sent_to(cluster, "Backend") == []
    assert_no_password(caught, caplog)
    cluster.location = f"https://127.0.0.1:{backend}"
    run(source, secure, **UPSERT)
    assert doris.all("t") == NEW


@pytest.mark.parametrize(
    ("location", "match"),
    [
        ("http://127.0.0.1:{frontend}", "redirects loads, as a backend does not"),
        ("ftp://u:s3cr3t@127.0.0.1:{backend}", "no node of Doris"),
        ("http://u:s3cr3t/p@ss@127.0.0.1:{closed}", r"^http://127.0.0.1:\d+: .*refused"),
    ],
)
def test_a_wrong_redirect_is_an_error_without_the_password(source, doris, cluster, caplog, location, match):
    cluster.location = location.format(frontend=cluster.frontend, backend=cluster.backend, closed=free_port())
    with pytest.raises(StreamError, match=match) as caught:
        run(make(source, NEW), doris.make(), **UPSERT)
    assert_no_password(caught, caplog)
    assert sent_to(cluster, "Backend") == []


@pytest.mark.parametrize(
    ("answer", "error", "match"),
    [
        ({"NumberLoadedRows": 2}, StreamError, "3 rows were sent, and Doris took 2"),
        ({"NumberFilteredRows": 1}, StreamError, "did not take 1 row"),
        ({"NumberUnselectedRows": 2}, StreamError, "did not take 2 rows"),
        ({"Status": "Fail", "Message": "[CANCELLED]load timeout"}, TransientError, "load timeout"),
        ({"Status": "Fail", "Message": f"Access denied for u:{PASSWORD}"}, PolicyError, r"denied for u:\*\*\*"),
    ],
    ids=["fewer", "filtered", "unselected", "timeout", "denied"],
)
def test_only_a_load_of_every_row_is_committed(source, doris, cluster, answer, error, match):
    cluster.on("loaded", lambda load: answer, "t")
    with rolled_back(doris.make(OLD), match, error):
        run(make(source, NEW), doris, **UPSERT)


@pytest.mark.parametrize("options", [UPSERT, REFRESH], ids=["second phase", "publish timeout"])
def test_rows_that_are_committed_and_not_yet_visible_are_awaited_and_not_sent_again(source, doris, cluster, options):
    def publish(load):
        if load.state == "COMMITTED":
            cluster.publish(load)
        cluster.on("state", publish, skip=1)

    cluster.publishes = False
    cluster.on("state", publish, skip=1)
    run(make(source, NEW), doris.make(), **options)
    assert (doris.all("t"), [load.state for load in cluster.loads]) == (NEW, ["VISIBLE"] * 3)


def test_a_backend_that_falls_silent_times_out_and_the_retry_writes_once(source, doris, cluster):
    released = threading.Event()
    cluster.on("loaded", lambda load: released.wait(60) and None, "t")
    with rolled_back(doris.make(OLD), "no answer within http_timeout, 2 s", TransientError):
        try_task(make(source, NEW), doris.having(http_timeout=2), UPSERT)
    released.set()
    try_task(source, doris, UPSERT, number=2)
    assert [load.state for load in cluster.loads if load.table[1] == "t"] == ["ABORTED", "VISIBLE"]


def test_a_run_that_waits_for_an_answer_can_be_stopped(source, doris, cluster):
    waiting, released = threading.Event(), threading.Event()
    cluster.on("loaded", lambda load: waiting.set() or (released.wait(60) and None))
    spec = stream(make(source, NEW), doris.make(OLD), **REFRESH)
    runner = spec.runner()
    with ThreadPoolExecutor() as pool, rolled_back(doris, "was stopped", StreamError):
        running = pool.submit(runner.run, Job(spec))
        waiting.wait(60)
        runner.cancel()
        running.result()
    released.set()


def test_the_body_is_streamed(cluster, monkeypatch):
    def drain(node, database, table):
        node.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks = 0
        while len(node.rfile.read(int(node.rfile.readline(), 16) + 2)) > 2:
            chunks += 1
        return {"Status": "Success", "NumberLoadedRows": chunks}

    monkeypatch.setattr(Backend, "load", drain)
    settings = read_settings("c", None, cluster.user, PASSWORD, {"fenodes": f"127.0.0.1:{cluster.frontend}"})
    tracemalloc.start()
    answer = StreamLoader(settings, lambda: None).load(
        TableName("d", "t"), "l", {}, (bytes(2**20) for _ in range(64)), ""
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (answer["NumberLoadedRows"], peak < 8 * 2**20) == (64, True)


def test_a_wrong_password_is_a_refusal(cluster):
    settings = read_settings("c", None, cluster.user, "wrong", {"fenodes": f"127.0.0.1:{cluster.frontend}"})
    with pytest.raises(PolicyError, match="refuses the account"):
        StreamLoader(settings, lambda: None).state(TableName("d", "t"), "label")


@pytest.mark.parametrize(
    "extra",
    [
        {"fenodes": "root:s3cr3t@fe:8030"},
        {"fenodes": "fe:99999"},
        {"benodes": "ftp://be"},
        {"sink.label-prefix": "a\r\nb"},
        {"sink.enable-delete": "perhaps"},
        {"replication_num": '1", "x'},
        {"http_timeout": 0},
        {"save_mode_create_template": "DROP TABLE t"},
    ],
    ids=str,
)
def test_a_wrong_extra_is_named_and_not_quoted(extra):
    ((key, value),) = extra.items()
    with pytest.raises(ConfigError, match=f"{key} must be") as caught:
        read_settings("doris", "fe", "root", "", extra)
    assert not value or value not in str(caught.value)
