"""The write modes."""

from enum import StrEnum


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

    @classmethod
    def _missing_(cls, value: object) -> "WriteMode | None":
        return cls.APPEND if value == "insert" else None
