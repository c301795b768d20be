"""Databases that only the generic engine reaches, for the conformance suite.

STREAMS_TEST_MSSQL and STREAMS_TEST_ORACLE each give the URL of an account that may create databases or users on a
server of your own. Each test makes one with a random name, and drops it. "standard" is our own PostgreSQL, reached as
if we knew nothing of it, and "firebird" is a database of which we do know nothing.
"""

import os
import shutil
from functools import cache
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa
import sqlglot
from sqlglot import exp

from . import firebird
from .databases import Db

URLS = {engine: os.environ.get(f"STREAMS_TEST_{engine.upper()}") for engine in ("mssql", "oracle")}
OWN = ["standard", "firebird", *(engine for engine, url in URLS.items() if url)]
DRIVERS = {
    "standard": "postgresql+psycopg",
    "firebird": "firebird",
    "mssql": "mssql+pymssql",
    "oracle": "oracle+oracledb",
}
LANGUAGES = {"standard": "postgres", "firebird": "postgres", "mssql": "tsql", "oracle": "oracle"}
CREATE = {
    "standard": ["CREATE DATABASE {name} STRATEGY wal_log", "ALTER DATABASE {name} SET datestyle = 'ISO, YMD'"],
    "mssql": [
        "CREATE DATABASE {name} COLLATE Latin1_General_100_BIN2",
        "ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON",
    ],
    "oracle": [
        'CREATE USER {name} IDENTIFIED BY "{password}"',
        "GRANT CREATE SESSION, CREATE TABLE, CREATE VIEW, CREATE SEQUENCE, UNLIMITED TABLESPACE TO {name}",
    ],
}
DROP = {
    "standard": ["DROP DATABASE {name} WITH (FORCE)"],
    "mssql": ["ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE", "DROP DATABASE {name}"],
    "oracle": ["DROP USER {name} CASCADE"],
}
SETTINGS = {
    "mssql": ["SET DATEFORMAT ymd"],
    "oracle": [
        "ALTER SESSION SET NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS'",
        "ALTER SESSION SET NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'",
    ],
}


@cache
def _dialect(engine):
    return sa.make_url(f"{DRIVERS[engine]}://").get_dialect()()


def translated(sql, engine):
    """A test's statement in the server's language. Its types keep their usual meaning."""
    dialect = _dialect(engine)
    natives = {
        "standard": {"DATETIME": "timestamp"},
        "firebird": {"DATETIME": "timestamp", "TEXT": "blob sub_type text", "VARBINARY": "blob"},
        "mssql": {"DATETIME": "datetime2(6)", "TEXT": "nvarchar(max)"},
        "oracle": {"DATETIME": "timestamp", "TEXT": "nclob", "INT": "number(10)", "SMALLINT": "number(5)"},
    }[engine]

    national = engine in ("mssql", "oracle")

    def adapt(node):
        if isinstance(node, exp.Identifier):
            node.set("quoted", dialect.identifier_preparer.quote(node.name) != node.name)
        if isinstance(node, exp.Ordered) and engine == "firebird":  # so that no NULLS FIRST is written
            node.set("nulls_first", bool(node.args.get("desc")))
        if isinstance(node, exp.ColumnDef):  # the standard has the default first, and no word for nullable
            node.set("constraints", [one for one in node.constraints if not one.kind.args.get("allow_null")])
            node.constraints.sort(key=lambda one: not isinstance(one.kind, exp.DefaultColumnConstraint))
        if isinstance(node, exp.DataType) and node.this.name in natives:
            return exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=natives[node.this.name])
        if isinstance(node, exp.DataType) and node.is_type("varchar") and national:
            node.set("this", exp.DataType.Type.NVARCHAR)
        return exp.National(this=node.name) if national and node.is_string else node

    return sqlglot.parse_one(sql).transform(adapt).sql(LANGUAGES[engine])


class OwnServerDb(Db):
    def __new__(cls, engine, *_):
        return super().__new__(FirebirdDb if engine == "firebird" else cls)

    def __init__(self, engine, postgres_port):
        url = sa.make_url(URLS.get(engine) or f"postgresql://postgres@127.0.0.1:{postgres_port}/postgres")
        self._admin = url.set(drivername=DRIVERS[engine])
        self._password = f"Aa1_{uuid4().hex[:20]}"
        super().__init__(engine, url.port)

    @property
    def _url(self):
        if self.engine == "oracle":
            return self._admin.set(username=self.name, password=self._password)
        return self._admin.set(database=self.name)

    def settings(self):
        url = self._url
        fields = {"host": url.host, "port": url.port, "login": url.username, "password": url.password}
        extra = {"streams_engine": "standard"} if self.engine == "standard" else dict(url.query)
        return {
            "conn_type": self.engine.replace("standard", "postgres"),
            **fields,
            "schema": url.database,
            "extra": extra,
        }

    def register(self, **changes):
        return super().register(**changes | {"extra": self.settings()["extra"] | changes.get("extra", {})})

    def connect(self, url=None):
        url = url or self._url
        if self.engine == "oracle":  # SQLAlchemy would take the path for a SID
            url = url._replace(database=None).update_query_dict({"service_name": url.database})
        engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        connection = engine.connect().execution_options(no_parameters=True)
        for sql in SETTINGS.get(self.engine, ()):
            connection.exec_driver_sql(sql)
        return connection

    def _administer(self, statements):
        with self.connect(self._admin) as connection:
            for sql in statements[self.engine]:
                connection.exec_driver_sql(sql.format(name=self.name, password=self._password))

    def create(self):
        self._administer(CREATE)

    def drop(self):
        self._administer(DROP)

    def run(self, *statements):
        for sql in statements:
            if sql.startswith("DROP TABLE IF EXISTS "):  # Oracle has that only from release 23
                if sql.split()[-1] not in self.every_table():
                    continue
                sql = sql.replace("IF EXISTS ", "")
            self.connection.exec_driver_sql(translated(sql, self.engine))
        return self

    def rows(self, sql):
        return list(map(tuple, self.connection.exec_driver_sql(translated(sql, self.engine))))

    def insert(self, table, rows):
        spelled = (", ".join(exp.convert(value).sql() for value in row) for row in rows)
        return self.run(*(f"INSERT INTO {self.quote(table)} VALUES ({values})" for values in spelled))

    def _inspector(self):
        return sa.inspect(self.connection)

    def every_table(self):
        return sorted(set(self._inspector().get_table_names()) - {"_streams_turns"})

    def columns(self, table):
        return {column["name"]: str(column["type"]) for column in self._inspector().get_columns(table)}

    def indexes(self, table):
        inspector = self._inspector()
        keys = [inspector.get_pk_constraint(table)["constrained_columns"]]
        return sorted(filter(None, keys + [index["column_names"] for index in inspector.get_indexes(table)]))

    def foreign_keys(self, table):
        keys = self._inspector().get_foreign_keys(table)
        return sorted((key["constrained_columns"], key["referred_table"]) for key in keys)

    def definition(self, table):
        return self.columns(table), self.indexes(table), self.foreign_keys(table)

    def owner(self):
        return self.id


class FirebirdDb(OwnServerDb):
    def __init__(self, engine, *_):
        self._server = firebird.server()
        Db.__init__(self, engine, self._server.port)

    @property
    def _url(self):
        path = str(self._server.folder / f"{self.name}.fdb")
        return sa.URL.create("firebird", "sysdba", firebird.PASSWORD, "127.0.0.1", self.place, path)

    def settings(self):
        return super().settings() | {"extra": {"streams_isolation": "DEFAULT"}}

    def create(self):
        shutil.copy(self._server.folder / "empty.fdb", self._url.database)

    def drop(self):
        Path(self._url.database).unlink()

    def connect(self):
        return sa.create_engine(self._url.update_query_dict({"charset": "UTF8"}), poolclass=sa.NullPool).connect()

    def native(self, sql, *parameters):
        """Runs a statement as it is written, and commits, since the dialect has no autocommit."""
        try:
            result = self.connection.exec_driver_sql(sql, parameters)
            rows = list(map(tuple, result)) if result.returns_rows else None
            self.connection.commit()
        finally:
            self.connection.rollback()
        return rows

    def run(self, *statements):
        for sql in statements:
            if sql.startswith("INSERT") and isinstance((insert := sqlglot.parse_one(sql)).expression, exp.Values):
                for row in insert.expression.expressions:  # it takes one row at a time
                    self.native(translated(f"INSERT INTO {insert.this.sql()} VALUES {row.sql()}", self.engine))
            elif not sql.startswith("DROP TABLE IF EXISTS ") or sql.split()[-1] in self.every_table():
                self.native(translated(sql.replace("IF EXISTS ", ""), self.engine).replace("ADD COLUMN", "ADD"))
        return self

    def rows(self, sql):
        return self.native(translated(sql, self.engine))

    def insert(self, table, rows):
        into = self.connection.dialect.identifier_preparer.quote(table)
        for row in rows:
            self.connection.exec_driver_sql(f"INSERT INTO {into} VALUES ({', '.join('?' * len(row))})", tuple(row))
        self.connection.commit()
        return self

    def _inspector(self):
        """Each question has a transaction of its own, so that none sees an old catalog or holds up a drop."""
        self.connection.rollback()
        return sa.inspect(self.connection.engine)
