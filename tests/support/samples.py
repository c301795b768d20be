"""Sakila, Pagila and Chinook, from a folder outside the project. Tests that need them skip without it."""

import os
import re
from pathlib import Path

import pytest

DATA = Path(os.environ.get("STREAMS_SAMPLE_DATA", Path(__file__).parents[3] / "shared/data"))
FILES = {
    ("sakila", "mariadb"): ["sakila-schema.sql", "sakila-data.sql"],
    ("sakila", "mysql"): ["sakila-schema.sql", "sakila-data.sql"],
    ("pagila", "postgres"): ["pagila-schema.sql", "pagila-data.sql"],
    ("chinook", "postgres"): ["Chinook_PostgreSql.sql"],
    ("chinook", "mariadb"): ["Chinook_MySql.sql"],
    ("chinook", "sqlite"): ["Chinook_Sqlite.sql"],
}


def load_sample(name, db, *, schema_only=False):
    paths = [DATA / name / file for file in FILES[name, db.engine]]
    if not all(path.exists() for path in paths):
        pytest.skip(f"{name} is not in STREAMS_SAMPLE_DATA")
    script = "\n".join(path.read_text(encoding="utf-8-sig") for path in paths[: 1 if schema_only else None])
    script = re.sub(r"(?im)^((DROP|CREATE) (SCHEMA|DATABASE) .*(sakila|chinook)|USE |\\c ).*$", "", script)
    return db.script(script.replace("sakila.", f"{db.name}."))
