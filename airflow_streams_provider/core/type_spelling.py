"""Takes the spelling of a source's type apart, so that two spellings of one type can be told from two types."""

import re
from dataclasses import dataclass, replace
from typing import Final, Self

from .sqltext import language

_SYNONYMS: Final = {
    "int": "integer",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "bool": "boolean",
    "dec": "decimal",
    "numeric": "decimal",
    "float4": "real",
    "float8": "double",
    "double precision": "double",
    "character": "char",
    "character varying": "varchar",
    "char varying": "varchar",
    "bit varying": "varbit",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
    "time without time zone": "time",
    "time with time zone": "timetz",
}
_MYSQL_SYNONYMS: Final = {
    "int1": "tinyint",
    "int3": "mediumint",
    "middleint": "mediumint",
    "fixed": "decimal",
    "float4": "float",
    "real": "double",
    "nchar": "char",
    "nvarchar": "varchar",
    "geomcollection": "geometrycollection",
}
# A file's or a frame's types have Arrow's names, in which the number counts bits.
_FILE_SYNONYMS: Final = {
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float": "real",
    "float32": "real",
    "float64": "double",
    "string": "text",
    "varchar": "text",
    "binary": "bytes",
    "instant": "timestamptz",
}
_OWN_SYNONYMS: Final = {
    "mysql": _MYSQL_SYNONYMS,
    "mariadb": _MYSQL_SYNONYMS,
    "postgres": {"float": "double", "bpchar": "char"},
    "duckdb": _FILE_SYNONYMS,
}

# The sizes that a catalog leaves out. MySQL 8 prints no display width, except in tinyint(1).
_MYSQL_WIDTHS: Final = {"tinyint": 4, "smallint": 6, "mediumint": 9, "integer": 11, "bigint": 20}
_MYSQL_UNSIGNED_WIDTHS: Final = {"tinyint": 3, "smallint": 5, "mediumint": 8, "integer": 10, "bigint": 20}
_MYSQL_SIZES: Final = {"year": 4, "time": 0, "datetime": 0, "timestamp": 0}
_POSTGRES_SIZES: Final = dict.fromkeys(("time", "timetz", "timestamp", "timestamptz", "interval"), 6)

_ARGUMENTS: Final = re.compile(r"\((.*)\)", re.DOTALL)
_ARGUMENT: Final = re.compile(r"(?:'[^']*')+|[^,\s]+")
_BRACKETS: Final = re.compile(r"\[\s*\d*\s*\]")
_SIGN_WORDS: Final = frozenset({"signed", "unsigned", "zerofill"})


@dataclass(frozen=True)
class TypeSpelling:
    """What a spelling does not say is empty, or None."""

    name: str  # in lower case, and the same for all synonyms
    arguments: tuple[str, ...] = ()  # sizes, or labels
    unsigned: bool | None = None
    schema: str = ""  # of a user's type
    is_array: bool = False

    @classmethod
    def parse(cls, spelling: str, engine: str) -> Self:
        engine = language(engine)
        listed = _ARGUMENTS.search(spelling)
        arguments = tuple(_ARGUMENT.findall(listed[1])) if listed else ()
        rest, brackets = _BRACKETS.subn(" ", _ARGUMENTS.sub(" ", spelling))
        words = rest.replace('"', "").lower().split()
        schema, _, name = " ".join(word for word in words if word not in _SIGN_WORDS).rpartition(".")

        signs = _SIGN_WORDS.intersection(words)
        unsigned = signs != {"signed"} if signs else None
        if engine == "duckdb" and re.fullmatch(r"uint\d+", name):
            name, unsigned = name.removeprefix("u"), True

        name = _OWN_SYNONYMS.get(engine, {}).get(name) or _SYNONYMS.get(name, name)
        if name == "boolean" and engine in ("mysql", "mariadb"):
            name, arguments = "tinyint", ("1",)
        if name == "decimal" and len(arguments) == 1:
            arguments += ("0",)
        return cls(name, arguments, unsigned, schema, is_array=bool(brackets))

    @classmethod
    def of_column(cls, native: str, engine: str) -> Self:
        """A column's type as its catalog prints it, with what goes without saying there."""
        printed = cls.parse(native, engine)
        sizes: dict[str, int] = {}
        if language(engine) in ("mysql", "mariadb"):
            sizes = _MYSQL_SIZES | (_MYSQL_UNSIGNED_WIDTHS if printed.unsigned else _MYSQL_WIDTHS)
        elif language(engine) == "postgres":
            sizes = _POSTGRES_SIZES
        implied = (str(sizes[printed.name]),) if printed.name in sizes else ()
        return replace(printed, arguments=printed.arguments or implied, unsigned=bool(printed.unsigned))

    def covers(self, other: "TypeSpelling") -> bool:
        """Whether all that this one says is true of the other."""
        return (
            (self.name, self.is_array) == (other.name, other.is_array)
            and self.arguments in ((), other.arguments)
            and self.unsigned in (None, other.unsigned)
            and self.schema in ("", other.schema)
        )

    @property
    def specificity(self) -> tuple[bool, ...]:
        """Higher for a spelling that says more. A size counts for more than a sign."""
        return bool(self.arguments), self.unsigned is not None, bool(self.schema)
