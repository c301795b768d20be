"""The table that every benchmark moves: ten mixed columns, about 160 bytes a row as text."""

NAMES = {"postgres": "PostgreSQL", "mariadb": "MariaDB"}
COLUMNS = """id bigint PRIMARY KEY, customer_id integer NOT NULL, status varchar(16) NOT NULL,
    amount decimal(12, 2) NOT NULL, ratio double precision, is_gift boolean NOT NULL, placed_on date NOT NULL,
    updated_at {timestamp} NOT NULL, email varchar(80) NOT NULL, note text"""


def create(db, table="orders"):
    columns = COLUMNS.format(timestamp="timestamp(6)" if db.engine == "postgres" else "datetime(6)")
    db.run(f"CREATE TABLE {table} ({columns})")


def rows_from(db, first, last):
    """A SELECT that makes the rows with these ids."""
    if db.engine == "postgres":
        numbers = f"generate_series({first}::bigint, {last}) AS n"
        ratio, day = "(n % 991)::float8 / 991", "date '2025-01-01' + (n % 700)::int"
        moment, text = "timestamp '2025-01-01' + n * interval '1000117 microseconds'", "({})::text".format
    else:
        numbers = f"(SELECT seq AS n FROM seq_{first}_to_{last}) AS numbers"
        ratio, day = "(n % 991) / 991e0", "date '2025-01-01' + INTERVAL n % 700 DAY"
        moment, text = "timestamp '2025-01-01 00:00:00' + INTERVAL n * 1000117 MICROSECOND", str
    return f"""SELECT n, n * 6007 % 100000,
        CASE n % 4 WHEN 0 THEN 'open' WHEN 1 THEN 'paid' WHEN 2 THEN 'shipped' ELSE 'refunded' END,
        n * 37 % 1000000 / 100.0, CASE WHEN n % 10 <> 0 THEN {ratio} END, n % 7 = 0, {day}, {moment},
        concat('buyer', n * 6007 % 100000, '@example.com'),
        CASE WHEN n % 3 <> 0 THEN concat(md5({text("n")}), ' über ', md5({text("n + 1")})) END FROM {numbers}"""


def fill(db, rows):
    create(db)
    db.run(f"INSERT INTO orders {rows_from(db, 1, rows)}")
    db.run("VACUUM ANALYZE orders" if db.engine == "postgres" else "ANALYZE TABLE orders")
    return db


def fingerprint(db, table="orders"):
    """The row count and a sum over every value, computed alike on both engines."""
    if db.engine == "postgres":
        moment = "to_char(updated_at::timestamp, 'YYYY-MM-DD HH24:MI:SS.US')"
        values = "id, customer_id, status, amount::numeric(12, 2), floor(ratio * 1e15)::bigint, is_gift::int"
        mark = f"('x' || left(md5(concat_ws('|', {values}, placed_on, {moment}, email, note)), 8))::bit(32)::bigint"
    else:
        values = "id, customer_id, status, amount, CAST(floor(ratio * 1e15) AS SIGNED), is_gift, placed_on, updated_at"
        mark = f"CAST(conv(left(md5(concat_ws('|', {values}, email, note)), 8), 16, 10) AS UNSIGNED)"
    return db.rows(f"SELECT count(*), sum({mark}) FROM {table}")[0]
