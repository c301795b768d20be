"""The write modes, and the one table of what each of them does. No other module tests for a mode by its name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Final, Self


class WriteMode(StrEnum):
    """What happens to the target's rows."""

    FAIL_IF_NOT_EMPTY = "fail_if_not_empty"
    APPEND = "append"
    TRUNCATE_AND_LOAD = "truncate_and_load"
    UPSERT = "upsert"
    REPLACE = "replace"
    UPDATE = "update"
    DELETE = "delete"
    REPLACE_WINDOW = "replace_window"
    HISTORY = "history"

    @classmethod
    def _missing_(cls, value: object) -> "WriteMode | None":
        return cls.APPEND if value == "insert" else None


class KeyUse(Enum):
    """Whether a mode matches the source's rows with the target's by key."""

    NEVER = auto()
    IF_ANY = auto()
    REQUIRED = auto()


class Deletes(Enum):
    """Which of the target's rows a mode deletes."""

    NOTHING = auto()
    EVERYTHING = auto()  # before it writes
    MATCHED = auto()  # those whose keys the source holds
    MISSING = auto()  # those whose keys the source lacks
    WINDOW = auto()  # those in the window that the source lacks


@dataclass(frozen=True, kw_only=True)
class ModeRules:
    """The fields without a default are those that no new mode may leave unsaid."""

    name: str  # in messages and in the ledger
    verb: str  # in a plan, before "the source's rows"
    key: KeyUse
    inserts: bool
    updates: bool
    deletes: Deletes
    is_destructive: bool  # a connection with streams_protected refuses it
    needs_empty_table: bool = False
    resets_other_columns: bool = False  # an update returns the columns that only the target has to their defaults
    keeps_history: bool = False  # an update or a delete ends the row's current version, which stays
    can_delete_missing: bool = False
    works_in_cdc: bool = False

    def deleting_missing(self) -> Self:
        """The rules under `delete_missing`."""
        return replace(self, deletes=Deletes.MISSING) if self.can_delete_missing else self

    @property
    def only_adds(self) -> bool:
        """Whether it leaves the rows that are there as they are."""
        return not self.updates and self.deletes is Deletes.NOTHING

    @property
    def appends(self) -> bool:
        """Whether it adds rows beside those that are there."""
        return self.only_adds and not self.needs_empty_table

    @property
    def upserts(self) -> bool:
        """Whether it inserts new rows, and changes only the copied columns of the others."""
        return self.inserts and self.updates and not self.resets_other_columns

    @property
    def empties(self) -> bool:
        return self.deletes is Deletes.EVERYTHING

    @property
    def needs_window(self) -> bool:
        return self.deletes is Deletes.WINDOW

    # What a verification after the write lets differ follows from these three, and from `inserts`.

    @property
    def leaves_no_earlier_rows(self) -> bool:
        return self.empties or self.needs_empty_table

    @property
    def deletes_what_the_source_lacks(self) -> bool:
        return self.deletes in (Deletes.MISSING, Deletes.WINDOW)

    @property
    def only_deletes(self) -> bool:
        """Whether it takes only the keys of the source's rows, and deletes by them."""
        return self.deletes is Deletes.MATCHED


_RULES: Final = (
    ModeRules(
        name=WriteMode.FAIL_IF_NOT_EMPTY,
        verb="insert",
        key=KeyUse.NEVER,
        inserts=True,
        updates=False,
        deletes=Deletes.NOTHING,
        is_destructive=False,
        needs_empty_table=True,
    ),
    ModeRules(
        name=WriteMode.APPEND,
        verb="append",
        key=KeyUse.NEVER,
        inserts=True,
        updates=False,
        deletes=Deletes.NOTHING,
        is_destructive=False,
        works_in_cdc=True,
    ),
    ModeRules(
        name=WriteMode.TRUNCATE_AND_LOAD,
        verb="replace its contents with",
        key=KeyUse.NEVER,
        inserts=True,
        updates=False,
        deletes=Deletes.EVERYTHING,
        is_destructive=True,
    ),
    ModeRules(
        name=WriteMode.UPSERT,
        verb="upsert",
        key=KeyUse.REQUIRED,
        inserts=True,
        updates=True,
        deletes=Deletes.NOTHING,
        is_destructive=False,
        can_delete_missing=True,
        works_in_cdc=True,
    ),
    ModeRules(
        name=WriteMode.REPLACE,
        verb="replace",
        key=KeyUse.REQUIRED,
        inserts=True,
        updates=True,
        deletes=Deletes.NOTHING,
        is_destructive=True,
        resets_other_columns=True,
    ),
    ModeRules(
        name=WriteMode.UPDATE,
        verb="update from",
        key=KeyUse.REQUIRED,
        inserts=False,
        updates=True,
        deletes=Deletes.NOTHING,
        is_destructive=False,
    ),
    ModeRules(
        name=WriteMode.DELETE,
        verb="delete what matches",
        key=KeyUse.REQUIRED,
        inserts=False,
        updates=False,
        deletes=Deletes.MATCHED,
        is_destructive=True,
    ),
    ModeRules(
        name=WriteMode.REPLACE_WINDOW,
        verb="replace the window with",
        key=KeyUse.IF_ANY,
        inserts=True,
        updates=True,
        deletes=Deletes.WINDOW,
        is_destructive=True,
        resets_other_columns=True,
    ),
    ModeRules(
        name=WriteMode.HISTORY,
        verb="keep the history of",
        key=KeyUse.REQUIRED,
        inserts=True,
        updates=True,
        deletes=Deletes.NOTHING,
        is_destructive=False,
        keeps_history=True,
        can_delete_missing=True,
        works_in_cdc=True,
    ),
)
_BY_NAME: Final[Mapping[str, ModeRules]] = {rules.name: rules for rules in _RULES}


def rules_of(mode: str) -> ModeRules:
    return _BY_NAME[WriteMode(mode)]


# The modes that the product chooses by itself.
APPEND: Final = rules_of(WriteMode.APPEND)
FIRST_COPY: Final = rules_of(WriteMode.FAIL_IF_NOT_EMPTY)
RECOPY_BY_KEY: Final = rules_of(WriteMode.UPSERT).deleting_missing()  # in place, so what refers to a row stays
RECOPY_WITHOUT_KEY: Final = rules_of(WriteMode.TRUNCATE_AND_LOAD)
