"""A test's own way into a DuckDB file. It shares no code with the product."""

from contextlib import closing, contextmanager, nullcontext

import duckdb

from .databases import Db

_CONFIG = {"threads": 1, "autoinstall_known_extensions": False}


def open_duckdb(path=":memory:"):
    connection = duckdb.connect(path, config=_CONFIG)
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def insert_rows(connection, quoted_table, rows):
    """In few statements, because DuckDB runs each row of `executemany` as one."""
    marks = f"({', '.join('?' * len(rows[0]))})"
    for start in range(0, len(rows), 500):
        part = rows[start : start + 500]
        values = [value for row in part for value in row]
        connection.execute(f"INSERT INTO {quoted_table} VALUES {', '.join([marks] * len(part))}", values)


class DuckDb(Db):
    """The file is open only during a call, since it would lock out the product. So no transaction outlasts a call."""

    _opened = None

    @property
    def path(self):
        return self.place / f"{self.name}.duckdb"

    def settings(self):
        return {"conn_type": "duckdb", "host": str(self.path)}

    def connect(self):
        return None

    def open(self):
        return nullcontext(self._opened) if self._opened else closing(open_duckdb(self.path))

    @contextmanager
    def kept_open(self):
        """For several calls, which then see one state, and are much quicker."""
        with self.open() as self._opened:
            try:
                yield
            finally:
                self._opened = None

    def create(self):
        open_duckdb(self.path).close()

    def drop(self):
        for path in self.place.glob(f"{self.path.name}*"):
            if path.is_file():
                path.unlink()

    def run(self, *statements):
        with self.open() as connection:
            for sql in statements:
                connection.execute(sql)
        return self

    script = run

    def rows(self, sql, *values):
        with self.open() as connection:
            return connection.execute(sql, values).fetchall()

    def insert(self, table, rows):
        if rows:
            with self.open() as connection:
                insert_rows(connection, self.quote(table), rows)
        return self

    def state(self):
        with self.kept_open():
            return super().state()

    def every_table(self):
        return sorted(
            name for (name,) in self.rows("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'")
        )

    def _catalog(self, what, view, table, rest=""):
        return self.rows(f"SELECT {what} FROM {view}() WHERE schema_name = 'main' AND table_name = ? {rest}", table)

    def columns(self, table):
        return dict(self._catalog("column_name, lower(data_type)", "duckdb_columns", table, "ORDER BY column_index"))

    def _constraints(self, table, kinds):
        return sorted(
            self._catalog("constraint_text", "duckdb_constraints", table, f"AND constraint_type IN ({kinds})")
        )

    def indexes(self, table):
        enforced = self._constraints(table, "'PRIMARY KEY', 'UNIQUE'") + self._catalog("sql", "duckdb_indexes", table)
        return sorted(sql for (sql,) in enforced)

    def key(self, table):
        """The primary key: the enforced one, or else the one that the comments of the columns record."""
        enforced = "AND constraint_type = 'PRIMARY KEY'"
        for (names,) in self._catalog("constraint_column_names", "duckdb_constraints", table, enforced):
            return names
        recorded = "AND comment LIKE 'streams: %primary key%' ORDER BY regexp_extract(comment, 'column (\\d+)', 1)::int"
        return [name for (name,) in self._catalog("column_name", "duckdb_columns", table, recorded)]

    def foreign_keys(self, table):
        return self._constraints(table, "'FOREIGN KEY'")

    def definition(self, table):
        return self._catalog("sql", "duckdb_tables", table), self.indexes(table), self.key(table)

    def owner(self):
        return self.id
