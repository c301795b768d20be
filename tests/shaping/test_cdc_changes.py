"""A shaped stream applies its changes. No test lets a new copy hide a fault."""

import random
from collections import Counter

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.core.job import Job
from tests.support.databases import ANALYTIC
from tests.support.streams import stream

from .replicas import KEY, OTHER_ROUTES, ShapedReplica, cases, hashed

SOURCES = ["postgres", "mariadb"]


@pytest.mark.parametrize("source", SOURCES)
def test_neither_changes_nor_ddl_of_an_excluded_column_cost_a_copy(new_db, source):
    replica = ShapedReplica(new_db(source), new_db("sqlite"), exclude_columns=["pw*"])
    replica.run(
        "CREATE TABLE users (id integer PRIMARY KEY, pw varchar(9), name varchar(9))",
        "INSERT INTO users VALUES (1, '11', 'ann'), (2, '22', 'bo')",
    )
    assert replica.applies("UPDATE users SET name = 'al' WHERE id = 1", "DELETE FROM users WHERE id = 2") == (0, 1, 1)
    retype = "ALTER COLUMN pw TYPE" if source == "postgres" else "MODIFY pw"
    changes = replica.applies(
        "UPDATE users SET pw = '12'",
        f"ALTER TABLE users {retype} text",
        "ALTER TABLE users ADD COLUMN pw_salt varchar(9) NOT NULL DEFAULT 'salt'",
        "INSERT INTO users VALUES (3, 'x', 'cy', 'y')",
        "ALTER TABLE users RENAME COLUMN pw_salt TO pw_pepper",
        "ALTER TABLE users DROP COLUMN pw",
        "INSERT INTO users VALUES (4, 'di', 'z')",
    )
    assert changes == (2, 1, 0)
    assert replica.target.all("users") == [(1, "al"), (3, "cy"), (4, "di")]


SHAPED = {"naming": "snake_case", "shard": {"tenant": "a"}, "loaded_at": "_loaded_at", "exclude_columns": ["pw"]}
CASES = cases(
    [("postgres", "mariadb", None), ("mariadb", "sqlite", "gone")],
    [(*route, stamp) for route in [("mariadb", "postgres"), *OTHER_ROUTES[:3]] for stamp in (None, "gone")],
)


@pytest.mark.parametrize(("source", "target", "soft_delete"), CASES)
def test_generated_changes_reach_hashed_keys_and_renamed_columns_of_one_shard(new_db, source, target, soft_delete):
    tables = [Table("AppUser", rename={"Bio": "about"})]
    masks = {"eMail": "hash", "Bio": "hash", "ssn": "null"}
    replica = ShapedReplica(
        new_db(source), new_db(target), **SHAPED, tables=tables, mask=masks, soft_delete=soft_delete
    )
    replica.run(
        'CREATE TABLE "AppUser" ("eMail" varchar(20) PRIMARY KEY, pw varchar(9), ssn integer, "Bio" text, n integer)',
        "INSERT INTO \"AppUser\" VALUES ('m0', 'x', 1, 'short', 0)",
    )
    others = [("b", hashed(f"m{number}"), number) for number in range(6)]
    for tenant, key, number in others:
        columns = "tenant, e_mail, n, _loaded_at"
        replica.target.run(f"INSERT INTO app_user ({columns}) VALUES ('{tenant}', '{key}', {number}, '2020-01-01')")

    chance = random.Random(f"{source} {soft_delete}")
    for round_number in range(3):
        counts = Counter()
        if round_number == 2:
            replica.source.run('TRUNCATE "AppUser"')
        for step in range(25):
            present = [key for (key,) in replica.source.rows('SELECT "eMail" FROM "AppUser" ORDER BY 1')]
            key = f"m{chance.randrange(6)}"
            number = 100 * round_number + step + 1
            if key not in present:
                bio = chance.randbytes(3000).hex()  # PostgreSQL stores it apart, and leaves it out of an update
                kind, sql = 0, f"INSERT INTO \"AppUser\" VALUES ('{key}', 'x', 1, '{bio}', {number})"
            elif chance.random() < 0.3:
                kind, sql = 2, f'DELETE FROM "AppUser" WHERE "eMail" = \'{key}\''
            else:
                new = chance.choice([key, *(f"m{other}" for other in range(6) if f"m{other}" not in present)])
                kind, sql = 1, f'UPDATE "AppUser" SET n = {number}, "eMail" = \'{new}\' WHERE "eMail" = \'{key}\''
            replica.source.run(sql)
            counts[kind] += 1
        assert replica.applies() == (counts[0], counts[1], counts[2])

        stored = replica.source.rows('SELECT "eMail", "Bio", n FROM "AppUser"')
        is_live = f"AND {soft_delete} IS NULL" if soft_delete else ""
        found = replica.target.rows(f"SELECT e_mail, about, n, ssn FROM app_user WHERE tenant = 'a' {is_live}")
        assert sorted(found) == sorted((hashed(key), hashed(bio), number, None) for key, bio, number in stored)
        untouched = f"SELECT tenant, e_mail, n FROM app_user WHERE _loaded_at < '2021-01-01' {is_live} ORDER BY n"
        assert replica.target.rows(untouched) == others
    assert "pw" not in replica.target.columns("app_user")


@pytest.mark.parametrize("target", cases(["postgres", *ANALYTIC], ["mariadb", "sqlite"]))
def test_replayed_cascades_stay_in_their_shard_and_follow_hashed_keys(new_db, target):
    target = new_db(target)
    options = {"mask": {"*_id": "hash"}, "exclude_columns": ["referrer"], "loaded_at": "at", "naming": "lower"}
    tenants = [ShapedReplica(new_db("mariadb"), target, shard={"tenant": name}, **options) for name in "ab"]
    for tenant in tenants:
        tenant.run(
            "CREATE TABLE Users (user_id integer PRIMARY KEY)",
            "CREATE TABLE orders (id integer PRIMARY KEY, buyer_id integer, Seller_id integer, referrer integer, "
            "FOREIGN KEY (buyer_id) REFERENCES Users (user_id) ON DELETE CASCADE ON UPDATE CASCADE, "
            "FOREIGN KEY (Seller_id) REFERENCES Users (user_id) ON DELETE SET NULL, "
            "FOREIGN KEY (referrer) REFERENCES Users (user_id) ON DELETE SET NULL)",
            "INSERT INTO Users VALUES (1), (2), (3), (4)",
            "INSERT INTO orders VALUES (10, 1, 4, 4), (20, 2, 4, 4), (30, 4, 3, 4), (40, 4, 4, 3)",
        )
    tenants[1].run("INSERT INTO orders VALUES (50, 1, 3, NULL), (60, 2, 4, NULL)")
    before = dict(target.rows("SELECT id, orders.at FROM orders WHERE tenant = 'a'"))

    changes = ["DELETE FROM Users WHERE user_id IN (1, 3)", "UPDATE Users SET user_id = 5 WHERE user_id = 2"]
    assert tenants[0].applies(*changes) == (0, 1, 2)
    for name, tenant in zip("ab", tenants, strict=True):
        stored = tenant.source.rows("SELECT id, buyer_id, Seller_id FROM orders ORDER BY 1")
        found = target.rows(f"SELECT id, buyer_id, seller_id FROM orders WHERE tenant = '{name}' ORDER BY 1")
        assert found == [(key, hashed(buyer), hashed(seller)) for key, buyer, seller in stored]
    after = target.rows("SELECT id, orders.at FROM orders WHERE tenant = 'a' ORDER BY 1")
    assert [key for key, time in after if time > before[key]] == [20, 30]


def test_a_cascade_between_hashes_that_the_source_matches_loosely_is_copied(new_db):
    replica = ShapedReplica(new_db("mariadb"), new_db("sqlite"), mask={"code": "hash"}, foreign_keys=False)
    replica.run(
        "CREATE TABLE parents (code varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY)",
        "CREATE TABLE children (id integer PRIMARY KEY, code varchar(5) COLLATE utf8mb4_general_ci, "
        "FOREIGN KEY (code) REFERENCES parents (code) ON DELETE CASCADE)",
        "INSERT INTO parents VALUES ('US'), ('DE')",
        "INSERT INTO children VALUES (1, 'us'), (2, 'DE')",
    )
    replica.copies("DELETE FROM parents WHERE code = 'US'")
    assert replica.target.all("children") == [(2, hashed("DE"))]


@pytest.mark.parametrize("rule", [{"exclude_columns": ["parent"]}, {"mask": {"parent": "null"}}])
def test_a_cascade_by_a_column_without_values_is_refused_before_any_write(new_db, rule):
    replica = ShapedReplica(new_db("mariadb"), new_db("sqlite"), **rule)
    with pytest.raises(PolicyError, match="cascades unseen by the log"):
        replica.run(
            "CREATE TABLE nodes (id integer PRIMARY KEY, parent integer, "
            "FOREIGN KEY (parent) REFERENCES nodes (id) ON DELETE CASCADE)"
        )
    assert replica.target.tables() == []


def test_a_hash_of_a_column_that_the_log_leaves_out_is_refused(new_db):
    replica = ShapedReplica(new_db("postgres"), new_db("sqlite"), mask={"twice": "hash"})
    with pytest.raises(PolicyError, match="leaves out the generated column 'twice'"):
        replica.run("CREATE TABLE t (id integer PRIMARY KEY, twice integer GENERATED ALWAYS AS (id * 2) STORED)")
    assert replica.target.tables() == []


@pytest.mark.parametrize("source", cases(["mariadb"], ["postgres"]))
def test_the_labels_of_a_covered_enum_are_in_neither_the_target_nor_its_ledger(new_db, source):
    replica = ShapedReplica(new_db(source), new_db("sqlite"), mask={"illness": "hash"}, exclude_columns=["other*"])
    enum = "enum('flu', 'rare_secret')"
    if source == "postgres":
        replica.source.run(f"CREATE TYPE illness AS {enum}")
        enum = "illness"
    replica.run(f"CREATE TABLE t (id integer PRIMARY KEY, illness {enum}, other {enum})")
    changes = [f"ALTER TABLE t ADD COLUMN other_too {enum}", "INSERT INTO t VALUES (1, 'rare_secret', 'flu', 'flu')"]
    assert replica.applies(*changes) == (1, 0, 0)
    assert replica.target.all("t") == [(1, hashed("rare_secret"))]
    assert "rare_secret" not in str(replica.target.state())


def test_given_changes_are_shaped(new_db):
    target = new_db("postgres")
    target.run(
        "CREATE TABLE raw_app_user (tenant text, id integer, e_mail text, n integer, at timestamptz, "
        "PRIMARY KEY (tenant, id))",
        "INSERT INTO raw_app_user VALUES ('b', 1, 'b', 1), ('b', 2, 'b', 2)",
    )
    changes = [
        {"op": "update", "id": 1, "n": 9},
        {"op": "delete", "id": 2},
        {"op": "insert", "id": 3, "eMail": "c@x", "pw": "secret", "n": 3},
    ]
    options = {**SHAPED, "loaded_at": "at", "mask": {"email": "hash"}, "target_name": "raw_{table}"}
    key = target.register(conn_type="generic", password=KEY)
    given = stream(target, target, mode="cdc", name="n", tables=["AppUser"], mask_key=key, **options)
    mistyped = given.replace(mask={"emial": "hash"})
    with pytest.raises(PolicyError, match="'emial' matches no column"):
        mistyped.runner().apply_changes(Job(mistyped), changes)
    first = [{"op": "insert", "id": number, "eMail": "old", "pw": "secret", "n": number} for number in (1, 2)]
    for batch in (first, changes):
        given.runner().apply_changes(Job(given), batch)
    assert target.rows("SELECT tenant, id, e_mail, n, at IS NULL FROM raw_app_user ORDER BY 1, 2") == [
        ("a", 1, hashed("old"), 9, False),
        ("a", 3, hashed("c@x"), 3, False),
        ("b", 1, "b", 1, True),
        ("b", 2, "b", 2, True),
    ]
