"""Shaped CDC into Doris, which writes by loads alone."""

import pytest

from airflow_streams_provider import PolicyError
from tests.shaping.replicas import ShapedReplica, hashed


def test_changes_reach_hashed_keys_and_a_shard_is_refused_before_any_write(new_db, doris):
    options = {"naming": "snake_case", "mask": {"email": "hash"}, "exclude_columns": ["pw"], "loaded_at": "at"}
    replica = ShapedReplica(new_db("mariadb"), doris, schema_policy="create_missing_only", **options)
    replica.source.run(
        "CREATE TABLE AppUser (eMail varchar(9) PRIMARY KEY, n integer, pw varchar(9))",
        "INSERT INTO AppUser VALUES ('x', 1, 'p'), ('y', 2, 'p')",
    )
    with pytest.raises(PolicyError, match="Give each shard a table of its own"):
        replica.run(shard={"tenant": "a"})
    assert doris.tables() == []

    replica.run()
    assert replica.applies("UPDATE AppUser SET eMail = 'z' WHERE n = 1", "DELETE FROM AppUser WHERE n = 2") == (0, 1, 1)
    assert doris.rows("SELECT e_mail, n FROM app_user") == [(hashed("z"), 1)]
    assert replica.applies("TRUNCATE AppUser", "INSERT INTO AppUser VALUES ('w', 4, 'p')") == (1, 0, 0)
    assert doris.rows("SELECT e_mail, n FROM app_user") == [(hashed("w"), 4)]
