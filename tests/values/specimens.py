"""Each engine's built-in types with their extreme values, and a comparison that works for all of them.

`SPECIMENS[engine]` maps a type to SQL literals that arrive in every engine. `RARE[engine]` lists values that only some
engines can hold. `create_specimens` makes a table of them, and `assert_exact` compares it with its copy.
"""

import json
import struct
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

PG, LITE, MY = {"postgres"}, {"sqlite"}, {"mariadb", "mysql"}
TEXTS = ["", " ", "a ", "\\N", "NULL", "\\.", "\t", "a\r\nb\n", "\\", "\\\\t", "'\"`%s?", "é😀\u2028", "\b\f\v\x1a\x01"]


def _quoted(texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


def _q(words):
    return _quoted(words.split("|"))


def _integers(bits):
    return [str(-(2 ** (bits - 1))), str(2 ** (bits - 1) - 1), "0", "-1"]


_ALL_BYTES = bytes(range(256)).hex()
_BYTES = ["", "00", "5c4e", "0a0d095c", _ALL_BYTES]
_DOUBLES = ["1.7976931348623157e308", "-2.2250738585072014e-308", "5e-324", "0.1", "0.30000000000000004", "1e22", "0"]
_FLOATS = ["3.4028234e38", "-1.17549435e-38", "1e-45", "0.1", "16777216", "1.2345678"]
_DATES = _q("0001-01-01|9999-12-31|1582-10-10|1969-12-31|2024-02-29")
_MOMENTS = _q("0001-01-01 00:00:00|9999-12-31 23:59:59.999999|1969-12-31 23:59:59.000001|2024-03-10 02:30:00")
_JSON = _q('null|{}|[1.5, "é😀", {"a": null}]|"a\\\\b\\n"|9007199254740993')
_LONG_JSON = _q('{"b": 123456789012345678901234567890.123456789, "a": 1}')
_UUIDS = _q("00000000-0000-0000-0000-000000000000|123e4567-e89b-12d3-a456-426614174000")
_DECIMALS = {
    "decimal(5,2)": ["999.99", "-999.99", "0", "-0.01"],
    "decimal(18,9)": ["999999999.999999999", "-0.000000001", "0"],
    "decimal(20,0)": ["18446744073709551615", "-18446744073709551616", "-9223372036854775808"],
    "decimal(38,10)": ["9" * 28 + "." + "9" * 10, "-0.0000000001", "0"],
    "decimal(4,4)": ["0.9999", "-0.0001"],
    "decimal(65,30)": ["9" * 35 + "." + "9" * 30, "-0." + "0" * 29 + "1"],
}

_POSTGRES = {
    "boolean": ["true", "false"],
    "smallint": _integers(16),
    "integer": _integers(32),
    "bigint": _integers(64),
    **_DECIMALS,
    "numeric": ["1.10", "-1e30", "1e-30", "0"],
    "numeric(3,-2)": ["99900", "0"],
    "numeric(2,4)": ["0.0099"],
    "numeric(100,50)": ["9" * 50 + "." + "9" * 50],
    "real": _FLOATS,
    "double precision": _DOUBLES,
    "money": _q("-92233720368547758.08|0.01"),
    "text": _quoted(TEXTS),
    "varchar(8)": _quoted([*TEXTS, "😀" * 8]),
    "char(4)": _q("|a|abcd"),
    '"char"': _q("a|"),
    "name": _q("a|" + "n" * 63),
    "bytea": [f"'\\x{digits}'" for digits in _BYTES],
    "date": _DATES,
    "timestamp": _MOMENTS,
    "timestamp(0)": _q("2024-11-03 01:30:00"),
    "timestamptz": [*_MOMENTS, *_q("2024-11-03 01:30:00-04|2024-11-03 01:30:00-05")],
    "time": _q("00:00:00|24:00:00|23:59:59.999999"),
    "timetz": _q("24:00:00-15:59|00:00:00.000001+05:45"),
    "interval": _q("-178000000 years|1 mon -1 day 00:00:00.000001|-00:30:00|25:00:00"),
    "interval day to minute": _q("3 days 04:05"),
    "bit(1)": _q("0|1"),
    "bit(64)": _quoted(["1" * 64, "0" * 63 + "1"]),
    "bit(70)": _quoted(["01" * 35]),
    "varbit": _q("|001|" + "1" * 100),
    "uuid": _UUIDS,
    "json": [*_JSON, *_LONG_JSON, *_q('{"a": 1,  "a": 2}')],
    "jsonb": [*_JSON, *_LONG_JSON],
    "jsonpath": _q("$.a[*] ? (@ > 1)"),
    "xml": _q("<a b='1'>&amp;\n</a>|text"),
    "inet": _q("10.0.0.1|::1/64"),
    "cidr": _q("10.0.0.0/8"),
    "macaddr": _q("08:00:2b:01:02:03"),
    "macaddr8": _q("08:00:2b:01:02:03:04:05"),
    "point": _q("(0.1,1e300)"),
    "line": _q("{1,2,3}"),
    "lseg": _q("[(0,0),(1,1)]"),
    "box": _q("(1,1),(0,0)"),
    "path": _q("[(0,0),(1,1)]"),
    "polygon": _q("((0,0),(1,1),(1,0))"),
    "circle": _q("<(0,0),0.30000000000000004>"),
    "tsvector": _q("a:1A 'b c':2|"),
    "tsquery": _q("a & !b"),
    "int4range": _q("empty|[1,)"),
    "numrange": _q("(1.10,2]"),
    "tstzrange": _q("[2024-01-01 00:00+05,infinity)"),
    "datemultirange": _q("{[2024-01-01,2024-02-01)}"),
    "oid": ["4294967295"],
    "pg_lsn": _q("FFFFFFFF/FFFFFFFF"),
    "integer[]": _q("{}|[0:1]={1,NULL}|{{1,2},{3,4}}"),
    "text[]": _q('{"",NULL,"NULL","a\\\\b","\t"}'),
    "bytea[]": _q('{"\\\\x00ff"}'),
    "timestamptz[]": _q('{"2024-01-01 00:00+05",infinity}'),
}

# PostgreSQL's arrays that are lists: they have one dimension, which starts at 1.
ARRAYS = {
    "integer[]": _q("{}|{1,NULL,-2147483648}"),
    "text[]": _q('{"",NULL,"NULL","a\\\\b","\t","{\\"a\\",}",é😀}|{NULL}'),
    "varchar(2)[]": _q('{"a "}'),
    "boolean[]": _q("{t,f,NULL}"),
    "bigint[]": _q("{9223372036854775807}"),
    "numeric(12,8)[]": _q("{0.00000001,-9999.99999999,0}"),
    "numeric[]": _q("{1.10,NaN,-Infinity,1e40}"),
    "real[]": _q("{0.1,1e-45,3.4028234e38,NaN,-Infinity,1e6}"),
    "double precision[]": _q("{0.1,5e-324,1e15,123456789.5,-0,0.00001}"),
    "bytea[]": _q('{"\\\\x00ff","\\\\x",NULL}'),
    "date[]": _q("{0001-01-01,9999-12-31}"),
    "time[]": _q("{00:00:00,23:59:59.999999,12:00:00.5}"),
    "timestamp[]": _q('{"0001-01-01 00:00:00","2024-01-01 00:00:00.25"}'),
    "timestamptz[]": _q('{"2024-01-01 00:00+05",NULL,"2024-01-01 00:00:00.12+00"}'),
    "interval[]": _q('{"1 mon -1 day 00:00:00.000001",-00:30:00}'),
    "uuid[]": _q("{123e4567-e89b-12d3-a456-426614174000,NULL}"),
    "jsonb[]": _q('{"{\\"a\\": [1, null]}","\\"b\\"",NULL,1.50}'),
    "bit(3)[]": _q("{001,110}"),
    "inet[]": _q("{10.0.0.1,::1/64}"),
    "int4range[]": _q('{"[1,3)",empty}'),
}


def _backslashed(literals):
    return [literal.replace("\\", "\\\\") for literal in literals]


_MY_BYTES = [f"x'{digits}'" for digits in _BYTES]
_MY_TEXTS = _backslashed(_quoted(TEXTS))
_MYSQL = {
    "tinyint(1)": ["0", "1", "2", "-128"],
    **{
        f"{name}{sign}": ["0", str(2**bits - 1)] if sign else _integers(bits)
        for name, bits in {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}.items()
        for sign in ("", " unsigned")
    },
    "int(6) zerofill": ["42"],
    "decimal(6,2) zerofill": ["4.2"],
    **_DECIMALS,
    "float": _FLOATS,
    "float(7,3)": ["1234.567", "-0.001"],
    "double": _DOUBLES,
    "double(10,2)": ["12345678.91", "0.1"],
    "bit(1)": ["0", "1"],
    "bit(9)": ["256", "1"],
    "bit(64)": [str(2**64 - 1), "0", "92"],
    "char(4)": _q("|a|😀😀😀😀| a"),
    "varchar(8)": [*_MY_TEXTS, *_q("😀" * 8)],
    "varchar(255) CHARACTER SET latin1": [f"_latin1 x'{_ALL_BYTES[2:]}'"],
    "varchar(4) CHARACTER SET utf8mb3": _q("é€"),
    "varchar(4) CHARACTER SET utf16": _q("é😀"),
    "varchar(4) CHARACTER SET sjis": _q("表ソ"),
    "tinytext": _q("x" * 255),
    "text": _MY_TEXTS,
    "mediumtext": _q("é"),
    "longtext": _MY_TEXTS,
    "binary(3)": ["x''", "x'ff20'", "x'000102'"],
    "varbinary(256)": _MY_BYTES,
    "tinyblob": _MY_BYTES[:-1],
    "blob": _MY_BYTES,
    "longblob": _MY_BYTES,
    "enum('2','1','it''s','a\\\\b','NULL','é')": ["1", "2", "3", "4", "5", "6"],
    "enum('','a')": ["1", "2"],
    "set('2','1','c')": ["0", "1", "2", "7"],
    "date": _DATES,
    "datetime": _q("2024-11-03 01:30:00"),
    "datetime(6)": _MOMENTS,
    "timestamp(6) NULL": _q("1970-01-01 00:00:01|2038-01-19 03:14:07.999999|2024-11-03 05:30:00|2024-11-03 06:30:00"),
    "time": _q("-838:59:59|838:59:59|-00:30:00|24:00:00"),
    "time(6)": _q("-00:00:00.000001|100:00:00.5"),
    "year": ["0", "1901", "2155", "2000"],
    "json": _backslashed(_JSON),
    "geometry": ["ST_GeomFromText('LINESTRING(0 0,0.1 1)', 3857)"],
    "point": ["ST_GeomFromText('POINT(1 2)', 4326)"],
}
_MARIADB = {
    "json": [*_MYSQL["json"], *_LONG_JSON],
    "uuid": _UUIDS,
    "inet6": _q("::1|::ffff:1.2.3.4"),
    "inet4": _q("255.255.255.255"),
}

_SQLITE = {
    "INTEGER": _integers(64),
    "TINYINT": ["300"],
    "BOOLEAN": ["0", "1"],
    "REAL": ["1.5e308", "0.1", "0.1 + 0.2", "3", "-1e-300"],
    "NUMERIC": ["1", "0.1", "9223372036854775807", "1e-20", "1e30"],
    "DECIMAL(10,2)": ["0.99", "5", "-99999999.99"],
    "TEXT": [*_quoted(TEXTS), "'007'", "'1e3'"],
    "VARCHAR(8)": _quoted(TEXTS),
    "BLOB": _MY_BYTES,
    "DATE": _DATES,
    "DATETIME": [*_MOMENTS, *_q("2024-01-02T03:04:05.120|2024-01-02 03:04|2024-01-02T03:04:05Z")],
    "TIMESTAMPTZ": _q("2024-11-03 01:30:00-04:00|2024-11-03T01:30:00.5+05:45"),
    "TIME": _q("00:00:00|23:59:59.999999"),
    "UUID": _UUIDS,
    "JSON": _JSON[:-1],
    "": ["'a'", "'007'"],
}

SPECIMENS = {"postgres": _POSTGRES, "mariadb": _MYSQL | _MARIADB, "mysql": _MYSQL, "sqlite": _SQLITE}

# A type, a literal, and the engines whose default type holds it.
_RARE_IN_MYSQL = [
    ("text", "'a\\0b'", MY | LITE),
    ("date", "'0000-00-00'", MY),
    ("date", "'2020-00-15'", MY),
    ("datetime", "'2021-02-30 01:02:03'", MY),
    ("timestamp NULL", "'0000-00-00 00:00:00'", MY),
]
RARE = {
    "postgres": [
        ("numeric", "'NaN'", PG | LITE),
        ("numeric(5,2)", "'NaN'", PG | LITE),
        ("numeric", "'-Infinity'", PG | LITE),
        ("numeric", "1e-31", PG | LITE),
        ("numeric", "1e100", PG | LITE),
        ("real", "'NaN'", PG),
        ("double precision", "'-Infinity'", PG | LITE),
        ("date", "'infinity'", PG),
        ("date", "'0044-03-15 BC'", PG),
        ("timestamp", "'10000-01-01'", PG),
        ("timestamptz", "'-infinity'", PG),
        ("jsonb", "'" + "[" * 40 + "]" * 40 + "'", PG | LITE | {"mysql"}),
    ],
    "mariadb": _RARE_IN_MYSQL,
    "mysql": [*_RARE_IN_MYSQL, ("json", "JSON_ARRAY(0.10000000000000000001)", PG | LITE | {"mariadb"})],
    "sqlite": [
        ("INTEGER", "'abc'", LITE),
        ("INTEGER", "1.5", LITE),
        ("INTEGER", "x'ff'", LITE),
        ("REAL", "9e999", PG | LITE),
        ("BOOLEAN", "2", MY | LITE),
        ("VARCHAR(2)", "'abc'", LITE),
        ("DECIMAL(5,2)", "0.125", LITE),
        ("TEXT", "'a' || char(0) || 'b'", MY | LITE),
        ("TEXT", "x'ff'", LITE),
        ("DATE", "'2021-02-30'", LITE),
        ("DATETIME", "1700000000", LITE),
        ("DATETIME", "'2024-01-01 00:00:00+02:00'", LITE),
        ("DATETIME", "'2024-01-01 00:00:00.1234567'", LITE),
        ("JSON", "'{broken'", LITE | {"mysql"}),
    ],
}


def create_specimens(db, table="specimens", types=None, *, fill=True):
    """A table with the key `id` and a column `c0`, `c1`, ... for each type. Returns its rows, as SQL."""
    types = SPECIMENS[db.engine] if types is None else types
    columns = ", ".join(f"c{at} {native}" for at, native in enumerate(types))
    db.run(f"CREATE TABLE {table} (id integer PRIMARY KEY, {columns})")
    rows = [
        f"({at + 1}, {', '.join(values[at] if at < len(values) else 'NULL' for values in types.values())})"
        for at in range(max(map(len, types.values())) + 1)
    ]
    if fill:
        db.run(*(f"INSERT INTO {table} VALUES {row}" for row in rows))
    return rows


_BINARY = ("binary", "varbinary", "geometry", "point", "bytea")


def stored(db, table, columns=None):
    """The rows as the server holds them: floats and bytes as they are, and all else as the server prints it."""
    types = db.columns(table)
    types = {name: types[name] for name in columns or types}

    def expression(name, native):
        name = db.quote(name)
        if db.engine == "sqlite":
            return name
        if db.engine == "postgres":
            if native in ("real", "double precision"):
                return f"{name}::float8"
            printed = f"CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"
            return name if native in ("bytea", "boolean") else printed
        if native.startswith(("float", "double")):
            return f"{name} + 0e0"
        if native.startswith("bit"):
            return f"LPAD(BIN({name}), {native[4:-1]}, '0')"
        return name if native.startswith(_BINARY) or "blob" in native else f"CAST({name} AS CHAR)"

    return db.rows(f"SELECT {', '.join(expression(*column) for column in types.items())} FROM {db.quote(table)}")


def _ratio(number):
    return Decimal(number).as_integer_ratio()


def _meaning(value, declared):
    """One Python value for all spellings of a value, given its type in the source."""
    declared = declared.lower()
    name = declared.replace("(", " ").partition(" ")[0]
    if value is None or isinstance(value, bytes) or declared.endswith("]"):
        return value
    if name in ("", "any"):
        return str(value)
    try:
        if name in ("real", "float", "double"):
            return struct.pack("d", float(value) + 0.0)
        if name.endswith("int") or name in ("integer", "decimal", "numeric", "year", "boolean", "bool"):
            number = Decimal(value if isinstance(value, int) else str(value))
            return "NaN" if number.is_nan() else number
        if name in ("timestamp", "timestamptz", "datetime"):
            moment = datetime.fromisoformat(value)
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        if name == "time" and "with time" not in declared:
            hours, minutes, seconds = map(Decimal, value.lstrip("-").split(":"))
            return value.startswith("-"), hours, minutes, seconds
        if name.startswith("json") and name != "jsonpath":
            return json.dumps(json.loads(str(value), parse_float=_ratio, parse_int=_ratio), sort_keys=True)
    except (ValueError, ArithmeticError, TypeError):
        pass  # a value that only its own engine can hold, which must then be spelled alike
    return value


def assert_exact(source, target, *tables, spelled_alike=True):
    """Within one engine the values are spelled alike too."""
    for table in tables or source.tables():
        types = source.columns(table)
        if source.engine == "sqlite":  # without a virtual table's hidden columns
            hidden = source.rows(f"SELECT name FROM pragma_table_xinfo('{table}') WHERE hidden = 1")
            types = {name: native for name, native in types.items() if (name,) not in hidden}
        names = list(types)
        theirs = list(target.columns(table)) if any(len(name) > 63 for name in names) else names
        sides = [stored(source, table, names), stored(target, table, theirs)]
        if source.engine != target.engine or not spelled_alike:
            sides = [[tuple(map(_meaning, row, types.values())) for row in rows] for rows in sides]
        else:
            sides = [[tuple(map(repr, row)) for row in rows] for rows in sides]
        for at, name in enumerate(names):
            expected, found = (Counter(row[at] for row in rows) for rows in sides)
            differences = f"{list(expected - found)[:2]!r:.200} became {list(found - expected)[:2]!r:.200}"
            assert not (expected - found or found - expected), f"{table}.{name} ({types[name]}): {differences}"
        assert not Counter(sides[0]) - Counter(sides[1]), f"{table}: values changed rows"
