"""A lake has no ALTER, UPDATE or DELETE. So its user is told what a stream can do instead."""

from dataclasses import replace
from typing import Final

from ..findings import Finding
from ..remedies import SET_TARGET_NAME, Remedy, use_policy

_IF_COMPLETE: Final = "if the source still has every row"
_RECREATE: Final = replace(use_policy("drop_and_recreate", f"for one run {_IF_COMPLETE}"), mode="load")
_RELOAD: Final = Remedy(
    f"replace the rows {_IF_COMPLETE}, with one load under truncate_and_load (a history needs drop_and_recreate) "
    "and without cursor, window, delete_missing and soft_delete"
)
_REBUILD: Final = (_RECREATE, SET_TARGET_NAME)
_EARLIER_RULE: Final = Remedy("restore the earlier rule and key")
_ANOTHER_COLUMN: Final = Remedy("choose another column")

# By the finding's code. They take the place of its remedies that involve no option.
_IN_PLACE_OF_SQL: Final[dict[str, tuple[Remedy, ...]]] = {
    "already_appended": (),
    "column_case_kept": (_RECREATE,),
    "column_missing": (),
    "column_not_null": (_RECREATE,),
    "column_too_narrow": (_RECREATE,),
    "column_unfilled": _REBUILD,
    "hashed_type_changed": (Remedy("deliver the values as before"), _RELOAD, SET_TARGET_NAME),
    "history_column_type": (SET_TARGET_NAME,),
    "history_key_changed": (),
    "history_unique_key": (SET_TARGET_NAME,),
    "loaded_at_coarse": (_ANOTHER_COLUMN, _RECREATE),
    "mask_changed": (_EARLIER_RULE, _RELOAD, SET_TARGET_NAME),
    "not_a_history_table": (),
    "receipt_pruned": (Remedy("start a new run if they are not there"),),
    "shard_column_missing": (),
    "shard_column_unfit": (Remedy("give the shard another value"), SET_TARGET_NAME),
    "shard_not_in_key": (SET_TARGET_NAME,),
    "shared_column_has_values": (Remedy("leave it out with exclude_columns", uses="exclude_columns"), SET_TARGET_NAME),
    "shared_key_changed": (),
    "soft_delete_column_missing": (_ANOTHER_COLUMN,),
    "table_has_shards": (Remedy("set shard"), SET_TARGET_NAME),
    "table_missing": (use_policy("create_missing_only"),),
    "table_not_empty": (SET_TARGET_NAME,),
    "window_type": (Remedy("choose a date or timestamp type for it in types", uses="types"), *_REBUILD),
}


def for_a_lake(finding: Finding) -> Finding:
    if finding.code not in _IN_PLACE_OF_SQL:
        return finding
    kept = [remedy for remedy in finding.remedies if remedy.sets or remedy.uses]
    added = [new for new in _IN_PLACE_OF_SQL[finding.code] if not any(_is_alike(new, old) for old in kept)]
    return replace(finding, remedies=(*added, *kept))


def _is_alike(one: Remedy, other: Remedy) -> bool:
    return (one.sets, one.uses) == (other.sets, other.uses)
