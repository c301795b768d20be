"""What the ledger says of past runs."""

from typing import Any

from ..engines.base import Target
from .ledger import RECORD, decode


def read_status(target: Target, ledger_schema: str | None, stream: str | None) -> list[dict[str, Any]]:
    """Each table's last run and cursors: those of one stream, or of all."""
    name = target.ledger_name(ledger_schema)
    stored = target.ledger(name).get(None, [RECORD]) if target.exists(name) else {}
    tables = []
    for entry in sorted(map(decode, stored.values()), key=lambda entry: entry["table"]):
        record = entry["value"]
        cursors = [
            {"stream": owner, "column": cursor["column"], "position": cursor["position"]}
            for owner, cursor in record["cursors"].items()
            if stream in (None, owner)
        ]
        if cursors or record["last_run"].get("stream") == stream or stream is None or not record["last_run"]:
            last_run = record["last_run"] or None
            tables.append(
                {
                    "target": entry["table"],
                    "finished": not record["unfinished"],
                    "last_run": last_run,
                    "cursors": cursors,
                }
            )
    return tables
