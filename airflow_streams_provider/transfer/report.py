"""What a run returns: plain data, fit for XCom and JSON."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Final, NotRequired, TypedDict

from ..core.plan import Load, Removal
from ..core.wording import counted

CHANGES: Final = ("inserts", "updates", "deletes")  # what a CDC run counts beside its snapshots' rows
TableReport = dict[str, Any]


class Report(TypedDict):
    tables: list[TableReport]
    warnings: list[str]
    seconds: float
    position: NotRequired[str]
    lag_seconds: NotRequired[float]
    retained_bytes: NotRequired[int]
    verification: NotRequired[Any]


def row_counts(counts: Counter[str], load: Load | None) -> dict[str, int]:
    """Each row that was read is either written or rejected, or skipped as unchanged, unmatched or outdated."""
    deleted_by_key = counts["deleted"] if load and load.removal is Removal.MATCHED else 0
    written = counts["inserted"] + counts["updated"] + deleted_by_key
    return {
        "rows_read": counts["read"] + counts["rejected"],
        "rows_written": written,
        "rows_skipped": counts["read"] - written,
        "rows_inserted": counts["inserted"],
        "rows_updated": counts["updated"],
        "rows_deleted": counts["deleted"],
        "rows_rejected": counts["rejected"],
        "zero_dates": counts["zero_dates"],
        "nul_characters": counts["nul_characters"],
        "bytes": counts["bytes"],
    }


def combined(first: Report, second: Report) -> Report:
    """The report of a run that was done in two commits."""
    tables = [
        later | {"action": earlier["action"]} for earlier, later in zip(first["tables"], second["tables"], strict=False)
    ]
    warnings = list(dict.fromkeys(first["warnings"] + second["warnings"]))
    return Report(tables=tables, warnings=warnings, seconds=round(first["seconds"] + second["seconds"], 3))


def summary(table: TableReport) -> str:
    """One table's counts in a few words, such as "3 rows read, 2 inserted, 1 skipped"."""
    parts = [
        f"{table[f'rows_{what}']:,} {what}"
        for what in ("inserted", "updated", "deleted", "skipped", "rejected")
        if table.get(f"rows_{what}")
    ]
    is_cdc = "inserts" in table
    if table["rows_read"] or not is_cdc:
        parts.insert(0, f"{counted(table['rows_read'], 'row')} read")
    parts += [counted(table[change], change.removesuffix("s")) for change in CHANGES if change in table]
    text = ", ".join(parts)
    return f"{text} (by an earlier try)" if table["already_written"] else text


def changes_of(table: Mapping[str, Any]) -> int:
    """How many changes the table got: the rows that were written, and the changes from a log."""
    written: int = table["rows_written"]
    logged: int = sum(table.get(change, 0) for change in CHANGES)
    if "changed" in table:  # a CDC run, whose written rows are those of its snapshots
        return written + logged
    return max(written, logged)  # changes that the user gave are in both counts


def size(count: float) -> str:
    """A number of bytes, in a unit that suits it."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} bytes" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def standing(report: Mapping[str, Any]) -> str:
    """A sentence on the position and the lag after a CDC run. It is empty for a load."""
    if "position" not in report:
        return ""
    kept = f"{report['retained_bytes'] / 2**20:,.1f} MB of log"
    return f"At {report['position']}, at most {report['lag_seconds']:,.1f} s behind; the source keeps {kept}."
