"""Columns whose values sit on the edges where engines disagree, and random filters over them."""

from dataclasses import dataclass, field

UUID = "aaaaaaaa-0000-4000-8000-00000000000{}"
TEXTS = ["eu", "EU", "eu ", "eu  ", "éu", "ｅｕ", "", " ", "eu\t", "ss", "ß", "1", "01", "it's", "a\\b", "now"]
LATIN = [text for text in TEXTS if text != "ｅｕ"]
BARE = [text for text in TEXTS if not text.endswith(" ")]
WHOLE = [0, 1, -1, 2, 7, -7, 2**31 - 1]
LARGE = [*WHOLE, 2**53, 2**53 + 1, 2**63 - 1]
DECIMALS = ["0", "0.1", "0.10000000000000001", "1", "1.5", "-1.5", "9007199254740993", "10", "9"]
FLOATS = [0.0, 0.1, 0.5, 1.0, -1.5, 0.30000000000000004, 0.3, 16777216.0]
DAYS = ["2026-12-31", "2027-01-01", "2027-01-02"]
TIMES = [
    "2026-12-31 23:59:59",
    "2027-01-01 00:00:00",
    "2027-01-01 00:00:00.5",
    "2027-01-01 10:00:00",
    "2027-01-02 00:00:00",
]
UUIDS = [UUID.format(n) for n in (1, 2)] + ["bbbbbbbb-0000-4000-8000-000000000001"]


@dataclass
class Sample:
    declaration: str
    values: list
    family: str
    copied_as: dict = field(default_factory=dict)  # a type for the target, by its engine


IGNORING_CASE = {"mariadb": "varchar(40) COLLATE utf8mb4_general_ci", "postgres": "citext"}
WITH_ZONE = {"postgres": "timestamptz", "sqlite": "TIMESTAMPTZ", "mariadb": "text", "duckdb": "timestamptz"}
COMMON = [
    Sample("integer", WHOLE, "number"),
    Sample("bigint", LARGE, "number"),
    Sample("integer", WHOLE, "number", dict.fromkeys(("postgres", "mariadb", "sqlite", "duckdb"), "text")),
    Sample("double precision", FLOATS, "number"),
    Sample("date", DAYS, "time"),
    Sample(
        "date",
        DAYS,
        "time",
        {"postgres": "timestamp", "mariadb": "datetime", "sqlite": "DATETIME", "duckdb": "timestamp_s"},
    ),
]
MYSQL = [
    *COMMON,
    Sample("tinyint(1)", [0, 1, 2], "number"),
    Sample("tinyint(1)", [0, 1], "number", {"postgres": "boolean", "sqlite": "BOOLEAN", "duckdb": "boolean"}),
    Sample("bigint unsigned", [0, 1, 2**63, 2**64 - 1], "number"),
    Sample("year", [1999, 2001, 2007, 2027], "number"),
    Sample("decimal(40,20)", DECIMALS, "number"),
    Sample("float", FLOATS[:5], "number"),
    Sample("bit(3)", [0, 1, 7], "number"),
    Sample("datetime(6)", TIMES, "time"),
    Sample("timestamp(6) NULL", TIMES, "time"),
    Sample("time", ["10:00:00", "100:00:00", "-01:00:00"], "time"),
    *(Sample(f"varchar(40) COLLATE utf8mb4_{name}", TEXTS, "text") for name in ("general_ci", "unicode_ci", "bin")),
    Sample("varchar(40) COLLATE utf8mb4_bin", TEXTS, "text", IGNORING_CASE),
    Sample("varchar(40) COLLATE latin1_swedish_ci", LATIN, "text"),
    Sample("varchar(40) COLLATE utf16_bin", TEXTS, "text"),
    Sample("char(4) COLLATE utf8mb4_bin", BARE, "text"),
    Sample("char(4) COLLATE utf8mb4_general_ci", BARE, "text"),
    Sample("enum('ss', 'EU', '1', 'a')", ["EU", "ss", "1", "a"], "text"),
    Sample("set('eu', 'ss')", ["", "eu", "eu,ss"], "text"),
    Sample("varbinary(8)", [b"eu", b"EU", b"eu "], "text"),
]
SAMPLES = {
    "postgres": [
        *COMMON,
        Sample("boolean", [True, False], "number"),
        Sample("numeric(40,20)", DECIMALS, "number"),
        Sample("numeric(38,1)", ["0.1", "1.5", "9" * 37], "number"),
        Sample("real", FLOATS[:5], "number"),
        Sample("timestamp", TIMES, "time"),
        Sample("timestamptz", TIMES, "time"),
        Sample("time", ["10:00:00", "00:00:00"], "time"),
        Sample("text", TEXTS, "text"),
        Sample("text", TEXTS, "text", IGNORING_CASE),
        Sample("text", BARE, "text", {"postgres": "char(4)", "mariadb": "char(4)"}),
        Sample('text COLLATE "und-x-icu"', TEXTS, "text"),
        Sample("text COLLATE no_case", TEXTS, "text"),
        Sample("caseless", TEXTS, "text"),
        Sample("alphabetical", TEXTS, "text"),
        Sample("char(4)", BARE, "text"),
        Sample("citext", TEXTS, "text"),
        Sample("region", ["ss", "eu", "EU"], "text", {"duckdb": "ENUM('EU', 'eu', 'ss')"}),
        Sample("uuid", UUIDS, "uuid"),
        Sample("uuid", UUIDS, "uuid", {"postgres": "text", "mariadb": "uuid"}),
        Sample("text", [*UUIDS, UUIDS[0].upper()], "uuid", {"postgres": "uuid"}),
        Sample("jsonb", ['"eu"', "1", "1.0", "null"], "text"),
        Sample("inet", ["10.0.0.1", "9.0.0.1"], "text"),
    ],
    "mariadb": [
        *MYSQL,
        Sample("varchar(40) COLLATE utf8mb4_nopad_bin", TEXTS, "text"),
        Sample("char(4) COLLATE utf8mb4_nopad_bin", BARE, "text"),
        Sample("uuid", UUIDS, "uuid"),
    ],
    "mysql": [
        *MYSQL,
        *(Sample(f"varchar(40) COLLATE utf8mb4_0900_{name}", TEXTS, "text") for name in ("ai_ci", "bin")),
        Sample("char(4) COLLATE utf8mb4_0900_bin", BARE, "text"),
    ],
    "duckdb": [
        *COMMON,
        Sample("boolean", [True, False], "number"),
        Sample("ubigint", [0, 1, 2**63, 2**64 - 1], "number"),
        Sample("hugeint", LARGE, "number"),
        Sample("bignum", list(map(str, LARGE)), "number"),
        Sample("decimal(38,20)", DECIMALS, "number"),
        Sample("float", FLOATS[:5], "number"),
        *(Sample(name, TIMES, "time") for name in ("timestamp", "timestamptz", "timestamp_s", "timestamp_ns")),
        Sample("text", TEXTS, "text"),
        Sample("text", TEXTS, "text", IGNORING_CASE),
        Sample("text COLLATE nocase", TEXTS, "text"),
        Sample("text COLLATE noaccent", TEXTS, "text"),
        Sample("enum('ss', 'EU', '1', 'a')", ["EU", "ss", "1", "a"], "text"),
        Sample("uuid", UUIDS, "uuid"),
    ],
    "sqlite": [
        *COMMON,
        Sample("", WHOLE, "number"),
        Sample("BOOLEAN", [0, 1, "true", "f"], "number", {"mariadb": "text"}),
        Sample("DECIMAL", [0, 0.1, 1.5, 0.30000000000000004, 0.3, 10, 9], "number"),
        Sample("DECIMAL_TEXT", DECIMALS, "number"),
        Sample("DATETIME", [*TIMES, "2027-01-01T05:00:00", "2027-01-01"], "time"),
        Sample(
            "TIMESTAMPTZ", ["2027-01-01 00:30:00+02:00", "2026-12-31 23:30:00-02:00", "2027-01-02T00:00:00Z"], "time"
        ),
        Sample("DATETIME", ["2027-01-01T23:00:00-05:00", "2027-01-01T01:00:00+05:00"], "time", WITH_ZONE),
        *(Sample(f"TEXT COLLATE {name}", TEXTS, "text") for name in ("BINARY", "NOCASE", "RTRIM")),
        Sample("TEXT", TEXTS, "text", IGNORING_CASE),
        Sample("UUID", [*UUIDS, UUIDS[0].upper()], "uuid"),
    ],
}
POSTGRES_OBJECTS = (
    "CREATE EXTENSION citext",
    "CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    "CREATE DOMAIN caseless AS text COLLATE no_case",
    'CREATE DOMAIN alphabetical AS text COLLATE "und-x-icu"',
    "CREATE TYPE region AS ENUM ('ss', 'eu', 'EU')",
)


def quoted(texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


_MOMENTS = [*DAYS, *TIMES, "2027-01-01T10:00:00", "2027-01-01 10:00", "2027-1-1", "20270101", "10:00:00", "1960-01-01"]
_ZONED = ["2027-01-01T10:00:00+00:00", "2027-01-01 12:00:00+02:00", "2027-01-01 00:00:00+00"]
CONSTANTS = {
    "number": [
        *map(str, [*LARGE, 27, 2027, 2**64 - 1, 2**63]),
        *DECIMALS,
        *("0.3", "0.5", "1e0", "9007199254740992e0", "9007199254740992.5", "TRUE", "FALSE", "NULL", "0x01"),
        *quoted(["1", "01", "1.5", "1x", "t", "9007199254740993"]),
    ],
    "time": [
        *quoted([*_MOMENTS, *_ZONED, "today"]),
        *(f"DATE {day}" for day in quoted(DAYS)),
        *(f"TIMESTAMP {moment}" for moment in quoted([*TIMES, *_ZONED])),
        *(
            f"CAST({moment} AS {to})"
            for moment in quoted(TIMES[2:4] + _ZONED[1:2])
            for to in ("date", "datetime", "timestamptz")
        ),
        "20270101",
    ],
    "text": [
        *quoted([*TEXTS, "eu", "EU", "ss", "a", "ss,eu", "10.0.0.1", '"eu"']),
        *(f"BINARY {text}" for text in quoted(["eu", "EU", "eu ", "éu", ""])),
        *("1", "0", "2", '"eu"', "N'eu'", "'eu '::text", "CAST('eu ' AS char(2))", "'e' 'u'", "'e' || 'u'"),
    ],
    "uuid": quoted([*UUIDS, UUIDS[0].upper(), UUIDS[0].replace("-", ""), "{" + UUIDS[0] + "}"]),
}
OPERATORS = ["=", "=", "=", "<>", "<>", "!=", "<", "<=", ">", ">="]
FUNCTIONS = [
    "lower({})",
    "length({})",
    "coalesce({}, 0)",
    "{} + 1",
    "{} * 2",
    "{} % 2",
    "{} / 2",
    "-{}",
    "CAST({} AS date)",
]


def rows(random, samples, count):
    return [(key, *(random.choice([*sample.values, None]) for sample in samples)) for key in range(count)]


def condition(random, samples, depth=0):
    shape = random.random()
    if depth < 2 and shape < 0.12:
        return f"NOT ({condition(random, samples, depth + 1)})"
    if depth < 2 and shape < 0.24:
        return random.choice([" AND ", " OR "]).join(condition(random, samples, depth + 1) for _ in range(2))
    return _comparison(random, samples)


def _comparison(random, samples):
    at = random.randrange(len(samples))
    column, family, operator = f"c{at}", samples[at].family, random.choice(OPERATORS)
    first, second = random.choices(CONSTANTS[family], k=2)
    other = random.choice([f"c{n}" for n, sample in enumerate(samples) if sample.family == family])
    return random.choice(
        [
            *[f"{column} {operator} {first}"] * 10,
            f"{first} {operator} {column}",
            f"{column} {operator} {other}",
            f"{random.choice(FUNCTIONS).format(column)} {operator} {first}",
            f"{column} {random.choice(['IN', 'NOT IN'])} ({first}, {second})",
            f"{column} {random.choice(['BETWEEN', 'NOT BETWEEN'])} {first} AND {second}",
            f"{column} IS {random.choice(['NULL', 'NOT NULL', 'TRUE', 'FALSE', 'NOT TRUE'])}",
            f"{column} LIKE {random.choice(quoted(['e%', 'E_', '%s']))}",
            random.choice([column, f"NOT {column}", f"t.{column} {operator} {first}"]),
        ]
    )
