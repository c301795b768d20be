"""What the CREATE statement of a virtual table says."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from ...core.sqltext import split


@dataclass(frozen=True)
class VirtualTable:
    module: str  # in lower case, such as "fts5"
    options: dict[str, str]  # its arguments of the form name=value, by the name in lower case

    @classmethod
    def parse(cls, sql: str) -> Self:
        (words,) = split(sql, "sqlite", ";")
        module = next(following.name.lower() for token, following in pairwise(words) if token.word == "USING")
        arguments = split(words[-1].text[1:-1], "sqlite") if words[-1].is_group else []
        options = {}
        for name, *rest in arguments:
            if rest and rest[0].text == "=":
                options[name.name.lower()] = rest[1].name if len(rest) > 1 else ""
        return cls(module, options)

    @property
    def content(self) -> str | None:
        """The table that holds a full-text index's texts: None if it holds them itself, and '' if none does."""
        return self.options.get("content") if self.module in ("fts4", "fts5") else None

    @property
    def hides_rowid(self) -> bool:
        """Whether its rowid is none of its columns. An R-tree shows it as its first column."""
        return not self.module.startswith("rtree")

    def indexes_by_rowid(self, table: str) -> bool:
        """Whether it is a full-text index of that table, and finds the table's rows by their rowid."""
        key = self.options.get("content_rowid", "rowid").lower()
        return (self.content or "").lower() == table.lower() and key in ("rowid", "_rowid_", "oid")
