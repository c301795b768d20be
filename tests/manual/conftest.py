"""The databases and files that the manual's snippets speak of."""

import json
from pathlib import Path

import pytest

from tests.surfaces.conftest import connect, metadata, run_dag  # noqa: F401

TABLES = (
    "CREATE TABLE customers (id int PRIMARY KEY, name text, email text, updated_at timestamp NOT NULL)",
    "CREATE TABLE orders (id int PRIMARY KEY, customer_id int, zip int, total int, paid boolean, "
    "ordered_at timestamp, updated_at timestamp NOT NULL)",
    "CREATE TABLE payment (id int PRIMARY KEY, payment_date timestamp)",
    "CREATE TABLE users (id int PRIMARY KEY, active smallint, bio text, code text)",
    "INSERT INTO customers VALUES (1, 'one', 'one@example.com', '2026-01-01')",
    "INSERT INTO orders VALUES (1, 1, 10115, 5, true, '2026-01-01 12:00', '2026-01-01 12:00')",
    "INSERT INTO payment VALUES (1, '2026-01-01 12:00')",
    "INSERT INTO users VALUES (1, 1, 'text', 'A')",
    "CREATE SCHEMA sales",
    "CREATE TABLE sales.leads (id int PRIMARY KEY)",
    "INSERT INTO sales.leads VALUES (1)",
)

FILES = {
    "data/orders.csv": "id,total\n1,5\n",
    "in/orders.csv": "shop_id,order_id,total\n1,1,5\n",
    "regions.csv": "zip,region\n10115,east\n",
    "load.yaml": "write_method: upsert\nprimary_key: [shop_id, order_id]\n",
    "orders.yaml": """
        source: {connections: [{connectionId: shop, tables: [{name: orders, window: ordered_at}]}]}
        target: {id: dwh, spec: {db: {schemaPolicy: create_missing_only, writeMode: replace_window}}}
    """,
}


@pytest.fixture
def shop(new_db, connect):  # noqa: F811
    return connect("shop", new_db("postgres").run(*TABLES))


@pytest.fixture
def dwh(new_db, connect):  # noqa: F811
    return connect("dwh", new_db("postgres").run("CREATE TABLE rates (currency text, rate numeric)"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFLOW_CONN_MASK_KEY", "generic://:a-key-for-the-snippets-of-the-manual@")
    catalog = {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"file://{tmp_path}/warehouse"}
    monkeypatch.setenv("AIRFLOW_CONN_CATALOG", json.dumps({"conn_type": "iceberg", "extra": catalog}))
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return tmp_path
