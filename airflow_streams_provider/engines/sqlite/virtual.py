"""What the CREATE statement of a virtual table says."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from ...core.sqltext import split


@dataclass(frozen=True)
class VirtualTable:
    module: str
    options: dict[str, str]

    @classmethod
    def parse(cls, sql: str) -> Self:
        (found,) = split(sql, "sqlite", ";")
        module = next(following.name.lower() for token, following in pairwise(found) if token.word == "USING")
        arguments = split(found[-1].text[1:-1], "sqlite") if found[-1].is_group else []
        options = [item for item in arguments if item[1:] and item[1].text == "="]
        return cls(module, {item[0].name.lower(): item[2].name if item[2:] else "" for item in options})

    @property
    def content(self) -> str | None:
        """The table that holds a full-text index's texts: None if it holds them itself, and '' if none does."""
        return self.options.get("content") if self.module in ("fts4", "fts5") else None

    @property
    def hides_rowid(self) -> bool:
        """An R-tree shows it as its first column."""
        return not self.module.startswith("rtree")

    def indexes_by_rowid(self, table: str) -> bool:
        key = self.options.get("content_rowid", "rowid").lower()
        return (self.content or "").lower() == table.lower() and key in ("rowid", "_rowid_", "oid")
