"""A secret, in each form of connection string and in each place that takes text, shows in no output."""

import json
import re
import socket
import threading
import traceback
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import pytest
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization

from airflow_streams_provider import Database, Files, LoadOperator, Query, Stream, StreamError, Table
from airflow_streams_provider.datasets import dataset_of_path
from tests.fuzz.mutate import seeds
from tests.fuzz.test_stream_files import FILES

pytestmark = pytest.mark.xdist_group("dag_test")
MARK = "hunter2"  # stands on both sides of each odd character, so that half a password is found too
FORMS = [
    "host=127.0.0.1 port={port} password={secret} dbname=d",
    "password={secret} host=127.0.0.1 port={port} sslrootcert=/etc/ca.db",
    "Driver={{ODBC}};Server=127.0.0.1,{port};UID=me;PWD={secret}",
    "AccountName=me;AccountKey={secret};BlobEndpoint=http://127.0.0.1:{port}/me",
    '{{"host": "127.0.0.1", "port": {port}, "password": "{secret}"}}',
    "me:{secret}@127.0.0.1:{port}/d",
    "me/{secret}@127.0.0.1:{port}/d",
    "jdbc:postgresql://127.0.0.1:{port}/d?user=me&password={secret}",
    "jdbc:sqlserver://127.0.0.1:{port};user=me;password={secret}",
    "jdbc:oracle:thin:me/{secret}@//127.0.0.1:{port}/d",
    "postgresql://me:{secret}@127.0.0.1:{port}/d",
    "postgresql://127.0.0.1:{port}/d;password={secret}",
    "postgresql://127.0.0.1:{port}/d?sslmode=require;password={secret}",
    "sqlite:///missing.db?password={secret}",
    "ftp://me:{secret}@127.0.0.1:{port}/a.csv",
    "ftp://127.0.0.1:{port}/a.csv?sv=1&sig={secret}",
    "http://127.0.0.1:{port}/a.csv?X-Amz-Signature={secret}",
]
COMMANDS = [
    "copy @ o.db --html r.html",
    "copy in.db @ --html r.html --plan --json",
    "copy @ o.db --set source.format=csv --html r.html",
    "copy in.db o.db @",
    "copy in.db o.db --plan --@",
    "copy in.db o.db --plan --json=@",
    "@",
    "status @",
    "teardown @ --name a",
    "teardown in.db o.db --name @",
    "run @ --html r.html",
    "plan load.yaml --source @ --target o.db --html r.html",
    "plan load.yaml --source in.db --target o.db --window-start @",
    "plan load.yaml --source in.db --target o.db --full-refresh @",
    *(f"copy in.db o.db --plan {flag} @" for flag in ("-t", "--exclude", "--write-mode", "--source-schema")),
    *(f"copy in.db o.db --plan {flag} @" for flag in ("--parallelism", "--html", "--set")),
    *(f"copy in.db o.db --plan --html r.html --set {option}=@" for option in Stream.model_fields),
    *(f"copy in.csv o.db --plan --html r.html --set source.{option}=@" for option in Files.model_fields),
]


@pytest.fixture
def planted():
    """Makes connection strings, which all name a port that is held closed."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def make(random, form=None):
            secret = MARK + random.choice(["", *"@/?#:&;=*%$!' ,\\[{"]) + MARK
            return (form or random.choice(FORMS)).format(secret=secret, port=closed.getsockname()[1])

        yield make


def test_no_argument_shows(command, planted, new_db, tmp_path):
    (tmp_path / "in.csv").write_text("id\n1\n")
    (tmp_path / "load.yaml").write_text("write_method: append")
    assert command("copy", "in.csv", "in.db").status == 0
    leaks = []
    for seed in seeds(1):
        random = Random(seed)
        cases = [(line, form) for line in COMMANDS[:2] for form in FORMS] + [(line, None) for line in COMMANDS[2:]]
        for line, form in cases:
            text = planted(random, form)
            done = command(*(word.replace("@", text) for word in line.split()))
            files = [f"{path.name} {path.is_file() and path.read_bytes()}" for path in tmp_path.rglob("*")]
            if MARK in "".join([done.out, done.err, *files]).lower():
                leaks.append((line, text, done.err))
            (tmp_path / "r.html").unlink(missing_ok=True)
    assert not leaks, "\n".join(map(str, leaks))


def shown_by(make):
    """What Airflow and a log would show of a stream, or of the error that refuses it."""
    try:
        streams = make()
    except StreamError:
        return traceback.format_exc()
    return " ".join(f"{stream!r} {stream} {stream.state_name}" for stream in streams)


def test_no_option_shows_in_an_error_a_name_or_a_serialized_dag(planted):
    ends = {"source": "a", "target": "b"}
    makers = [
        lambda text: Stream.from_file(text),
        lambda text: Stream(source=Database({"password": text}), target="b"),
        lambda text: Stream(source=Query("SELECT 1", {"t": text}), target="b", tables=["t"]),
        lambda text: Stream(**ends | {text: 1}),
        *(lambda text, n=n: Stream(**ends | {n: text}) for n in Stream.model_fields),
        *(lambda text, n=n: Stream(**ends | {n: [[text]]}) for n in ("tables", "exclude", "atomic", "write_mode")),
        *(lambda text, n=n: Stream(**ends, tables=[Table(**{"name": "t", n: text})]) for n in Table.model_fields),
        *(lambda text, n=n: Stream(source=Files(**{"path": "a", n: text}), target="b") for n in Files.model_fields),
        *(
            lambda text, n=n: Stream(source=Database(**{"conn_id": "a", n: text}), target="b")
            for n in ("conn_id", "database", "schema")
        ),
    ]
    leaks = []
    for seed in seeds(1):
        random = Random(seed)
        for form in FORMS:
            for make in makers:
                text = planted(random, form)
                if MARK in (shown := shown_by(lambda make=make, text=text: [make(text)])):
                    leaks.append((text, shown.splitlines()[-1]))
    assert not leaks, "\n".join(map(str, leaks))

    with DAG("signed") as dag:
        signed = Files(planted(Random(0), FORMS[-1]))
        LoadOperator(task_id="plain", source=signed, target="b")
        LoadOperator(task_id="within", stream=Stream(source=signed, target="b"))
    assert MARK not in json.dumps(DagSerialization.to_dict(dag), default=str)


@pytest.mark.parametrize("name", ["every.yaml", "shop.json", "load.yaml", "every.conf"])
def test_no_line_of_a_file_shows(name, planted, tmp_path, caplog):
    path, whole = tmp_path / name, FILES[name].decode()
    whole = whole.replace("DELETE FROM x", "COMMIT").replace('"""select * from b"""', "q")  # SQL is shown as it is
    ends = {"source": "a", "target": "b"} if name == "load.yaml" else {}
    leaks = []
    for seed in seeds(2):
        random = Random(seed)
        for word in re.finditer(r'"[^"\n]*"|[\w./-]+', whole):  # each key and each value
            text = planted(random)
            # Without quotes, the file's own syntax would cut a password into what may be names.
            text = json.dumps(text) if random.random() < 0.7 else random.choice("*!&%@") + MARK + "@x"
            path.write_text(whole[: word.start()] + text + whole[word.end() :])
            caplog.clear()
            if MARK in (shown := shown_by(lambda: Stream.all_from_file(path, **ends)) + caplog.text):
                leaks.append((word[0], text, shown.splitlines()[-1]))
    assert not leaks, "\n".join(map(str, leaks))


def test_what_only_resembles_a_connection_string_is_taken():
    statements = ["SET a=1, password=2", "SET a=1;SET token=2", "UPDATE t SET url = 'https://me:x@h/?sig=1'"]
    tables = [Table("a=b:c", where="password='x' AND token=1", columns=["http://schema.org/name", "m/h@20C"])]
    paths = ["lake/token=ETH/day=1/*.csv", "s3://lake@bucket/a_?/b=1/10:00/me@x.csv", "C:/in/a.csv", "{{ a == b }}/"]
    for path in paths:
        stream = Stream(
            source=Files(path), target="{{ 'a' if b == 1 else 'team:dwh' }}", tables=tables, pre_sql=statements
        )
        assert stream.state_name.startswith(path)


@pytest.fixture
def signed_url():
    """Of a CSV file that is served only with its signature."""
    query = f"?expires=1&sig={MARK}%2B/{MARK}%3D"

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == f"/prices.csv{query}" else 403)
            self.send_header("Content-Length", "5")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"id\n1\n")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Handler.log_message = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}/prices.csv{query}"
        server.shutdown()


def test_a_signed_url_is_read_and_its_signature_is_kept_nowhere(run_dag, signed_url, dwh, tmp_path, capfd):
    from airflow.configuration import conf
    from sqlalchemy import make_url

    with DAG("signed_url") as dag:
        for task_id, url in (("good", signed_url), ("expired", signed_url + "0")):
            stream = Stream(
                source=Files(url),
                target="dwh",
                tables=[Table("prices", cursor="id", primary_key="id")],
                report_to=tmp_path / "reports",
            )
            LoadOperator(task_id=task_id, stream=stream, retry_delay=timedelta())

    assert run_dag(dag).states == {"good": "success", "expired": "failed"}

    assert dwh.all("prices") == [(1,)]
    assert dataset_of_path(Files(signed_url)).uri == signed_url.partition("?")[0]
    metadata = tmp_path / make_url(conf.get("database", "sql_alchemy_conn")).database  # rendered fields, XCom, assets
    pages = list((tmp_path / "reports").rglob("*.html"))
    stored = b"".join(path.read_bytes() for path in (*metadata.parent.glob(f"{metadata.name}*"), *pages))
    assert len(pages) == 2 and b"prices.csv?" in stored
    assert f"{MARK}%2B" not in repr([stored, capfd.readouterr(), dwh.state()])
