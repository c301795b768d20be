"""The package as users get it, in new environments outside the checkout. `make test-package` runs these."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.databases import ANALYTIC
from tests.support.equality import assert_same
from tests.surfaces.test_analytic_targets import in_shell

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]
ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
# A package's own dependencies are not direct ones, so they are asked for by name. Airflow 3.2 sets no upper bound on
# its web libraries, and runs no task at all with their later releases; its users have its constraints file for that.
FLOORS = ["-r", ROOT / "pyproject.toml", "--extra", "mysql", "fastapi>=0.135,<0.137", "cadwyn>=6.2,<7"]
DAG = """
from airflow.sdk import DAG
from airflow_streams_provider import CdcApplyOperator, LoadOperator, Stream, StreamTaskGroup, VerifyOperator

with DAG("installed"):
    (
        StreamTaskGroup("copy", source="{source}", target="{target}")
        >> LoadOperator(task_id="upsert", source="{source}", target="{target}", write_mode="upsert")
        >> VerifyOperator(task_id="verify", stream=Stream(source="{source}", target="{target}", report_to="pages/"))
        >> CdcApplyOperator(task_id="change", target="{target}", tables=["orders"], changes=[dict(op="delete", id=1)])
    )
"""


def call(*words, cwd=ROOT, **variables):
    done = subprocess.run(words, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def interpreter(version):
    """One that is installed already. pyenv's shims hide the versions that are not selected."""
    hidden = Path(call("pyenv", "root").strip()).glob(f"versions/{version}.*/bin") if shutil.which("pyenv") else ()
    path = os.pathsep.join([*map(str, hidden), os.environ["PATH"]])
    return call(UV, "python", "find", "--system", "--no-project", "--no-python-downloads", version, PATH=path).strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which must therefore be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    call(UV, "build", "--out-dir", folder, "--python", sys.executable)
    return next(folder.glob("*.whl"))


@pytest.fixture
def shop(new_db):
    return new_db("postgres").run(
        "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8, 2) CHECK (total > 0), placed_on date, note text)",
        "INSERT INTO orders SELECT n, n / 4.0, current_date + n, 'ü ' || nullif(n, 2) FROM generate_series(1, 99) n",
    )


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", "airflow_streams_provider")

    assert held == {name for name in listed.splitlines() if (ROOT / name).exists()}
    assert {"py.typed", "stream.schema.json"} <= {Path(name).name for name in held}


@pytest.mark.parametrize(
    ("origin", "version", "resolution"),
    [("wheel", "3.11", "highest"), ("git", "3.13", "highest"), ("wheel", "3.11", "lowest-direct")],
)
def test_an_install_loads_by_command_and_by_operator(origin, version, resolution, wheel, shop, new_db, tmp_path):
    place = {"wheel": wheel.as_uri(), "git": f"git+{ROOT.as_uri()}"}[origin]
    floors = FLOORS if resolution == "lowest-direct" else []
    call(UV, "venv", "--python", interpreter(version), tmp_path / "env")
    package = f"airflow-streams-provider[mysql] @ {place}"
    call(UV, "pip", "install", "--python", tmp_path / "env", "--resolution", resolution, *floors, package)

    def installed(program, *words):
        return call(tmp_path / "env/bin" / program, *words, cwd=tmp_path, AIRFLOW_HOME=str(tmp_path), PYTHONPATH="")

    mariadb, sqlite, target = new_db("mariadb"), new_db("sqlite"), new_db("postgres")
    tour = [shop.id, mariadb.id, "orders.parquet", "orders.csv", "orders.jsonl", "orders.xlsx", sqlite.id]
    for ends in pairwise(tour):
        (table,) = json.loads(installed("airflow-streams", "copy", *ends, "--json"))["tables"]
        assert table["rows_written"] == 99
    assert_same(shop, sqlite)

    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/installed.py").write_text(DAG.format(source=mariadb.id, target=target.id))
    installed("airflow", "db", "migrate")
    installed("airflow", "dags", "test", "installed")
    assert target.all("orders") == shop.all("orders")[1:]
    assert list(tmp_path.glob("pages/**/*.html"))
    assert "airflow-streams-provider" in installed("airflow", "providers", "list", "--output", "json")


@pytest.mark.parametrize("extra", ANALYTIC)
def test_each_analytic_extra_is_enough_for_its_target(extra, wheel, shop, new_db, tmp_path):
    call(UV, "venv", "--python", interpreter("3.11"), tmp_path / "env")
    call(UV, "pip", "install", "--python", tmp_path / "env", f"airflow-streams-provider[{extra}] @ {wheel.as_uri()}")
    target = new_db(extra)
    words = [tmp_path / "env/bin/airflow-streams", "copy", shop.id, *in_shell(target), "--verify"]
    for mode in ("fail_if_not_empty", "upsert"):
        options = ["--schema-policy", "create_missing_only", "--write-mode", mode]
        call(*words, *options, cwd=tmp_path, AIRFLOW_HOME=str(tmp_path), PYTHONPATH="")
        assert_same(shop, target)
        shop.run("UPDATE orders SET total = total + 1 WHERE id < 9")
