"""The example DAG that moves a MySQL database to PostgreSQL runs under Airflow."""

import os

import pytest

from tests.support.samples import load_sample
from tests.support.streams import stream
from tests.surfaces.test_examples import example  # noqa: F401

pytestmark = pytest.mark.xdist_group("dag_test")
TYPE_MAP = {"tinyint(1)": "boolean", "enum": "enum"}
RENTALS = (
    "CREATE TABLE Branch (BranchId tinyint unsigned AUTO_INCREMENT PRIMARY KEY, ManagerId tinyint unsigned NOT NULL)",
    "CREATE TABLE Clerk (ClerkId tinyint unsigned PRIMARY KEY, BranchId tinyint unsigned NOT NULL, "
    "IsActive boolean NOT NULL DEFAULT TRUE, FOREIGN KEY (BranchId) REFERENCES Branch (BranchId))",
    "CREATE TABLE Game (GameId smallint unsigned AUTO_INCREMENT PRIMARY KEY, Title varchar(40) NOT NULL, Made year, "
    "Ages enum('3+', '12+', '18+') DEFAULT '3+', Extras set('Dice', 'Cards'), Fee decimal(4, 2), KEY ByAges (Ages))",
    "INSERT INTO Branch VALUES (1, 1)",
    "INSERT INTO Clerk VALUES (1, 1, TRUE), (2, 1, FALSE)",
    "ALTER TABLE Branch ADD FOREIGN KEY (ManagerId) REFERENCES Clerk (ClerkId)",
    "INSERT INTO Game VALUES (1, 'Moles', 2004, '12+', 'Dice,Cards', 1.5), (2, 'Tides', NULL, '3+', '', 2)",
)


def test_a_database_arrives_with_booleans_enums_and_lower_case_names(example, run_dag, new_db, connect):  # noqa: F811
    source = connect("rentals_mysql", new_db("mariadb").run(*RENTALS))
    target = connect("rentals_postgres", new_db("postgres"))
    dag = example("mysql_to_postgres")
    assert run_dag(dag).state == "success"
    source.run(
        "ALTER TABLE Game MODIFY Ages enum('3+', '7+', '12+', '18+') DEFAULT '3+'",
        "INSERT INTO Game (Title, Ages) VALUES ('Kites', '7+')",
    )

    assert run_dag(dag).state == "success"

    assert target.tables() == ["branch", "clerk", "game"]
    assert target.rows("SELECT clerkid FROM clerk WHERE isactive") == [(1,)]
    assert target.rows("SELECT title FROM game ORDER BY ages") == [("Tides",), ("Kites",), ("Moles",)]
    assert target.rows("INSERT INTO game (title) VALUES ('New') RETURNING gameid, ages") == [(4, "3+")]
    assert target.value("INSERT INTO clerk VALUES (3, 1) RETURNING isactive") is True
    assert [len(target.foreign_keys(table)) for table in target.tables()] == [1, 1, 0]


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="the test above has the same kinds of column")
@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_sakila_arrives_and_follows_its_source(new_db, mode):
    source, target = load_sample("sakila", new_db("mariadb")), new_db("postgres")
    options = {"mode": "cdc", "name": target.name} if mode == "cdc" else {"write_mode": "upsert"}
    move = stream(source, target, naming="lower", type_map=TYPE_MAP, schema_policy="evolve", **options)
    move.run()
    source.run(
        "ALTER TABLE film MODIFY rating enum('G', 'PG', 'PG-13', 'R', 'NC-17', 'Unrated') DEFAULT 'G'",
        "UPDATE film SET rating = 'Unrated' WHERE film_id % 100 = 0",
        "UPDATE customer SET active = NOT active WHERE customer_id < 30",
    )

    move.run()

    assert move.verify()["equal"]
    assert target.columns("film")["rating"] == "film_rating_enum"
    assert target.columns("staff")["active"] == "boolean"
    for query in ("SELECT count(*) FROM customer WHERE active", "SELECT count(*) FROM film WHERE rating = 'Unrated'"):
        assert target.value(query) == source.value(query)
    assert all(len(target.foreign_keys(table)) == len(source.foreign_keys(table)) for table in source.tables())
