"""Adds shaping options to a scenario, and works out what its target must hold with no code of the product's."""

import hmac
import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from airflow_streams_provider import Table

_KEY = "the key of the soak's hashes"
KEY_CONNECTION = {"AIRFLOW_CONN_SOAK_KEY": json.dumps({"conn_type": "generic", "password": _KEY})}
_FILTER = "note NOT LIKE 'n1%'"  # the transactions move rows out of it, and back
_WINDOW = ("2026-01-02", "2026-01-03", "2026-01-04")


@dataclass(frozen=True)
class Shaping:
    """A row is its id, day and note, as text."""

    prefix: str
    note: str  # its name in the target
    hashes: bool
    sharded: bool
    keeps: str | None  # "versions", "deleted rows" or neither
    filters: bool

    def landed(self, name, rows):
        """What becomes of a table's rows."""
        found = Counter()
        for key, day, note, *_ in rows:
            if not (self.filters and name == "other" and note.startswith("n1")):
                note = hmac.new(_KEY.encode(), note.encode(), "sha256").hexdigest() if self.hashes else note
                found[str(key), day, note] += 1
        return found

    def select(self, tenant, live):
        conditions = [f"tenant = '{tenant}'"] if self.sharded else ["1 = 1"]
        if self.keeps:
            stamp = "_valid_to" if self.keeps == "versions" else "gone_at"
            conditions.append(f"{stamp} IS {'' if live else 'NOT '}NULL")
        return f"SELECT id, day, {self.note} FROM {{}} WHERE {' AND '.join(conditions)}"


def add_shaping(random, scenario):
    """Gives the scenario's run, and the one before it, the same shaping."""
    options, earlier = scenario.options, scenario.earlier
    policy, is_database = options["schema_policy"], scenario.target != "files"
    has_run_alike = earlier and policy not in ("fail_if_exists", "drop_and_recreate")
    # A retry of a copy takes a later snapshot, and so would keep fewer versions than a clean run.
    only_follows = scenario.is_cdc and has_run_alike and earlier.get("tables") == options["tables"]
    only_follows = only_follows and "mode" in earlier and policy != "evolve" and "full_refresh" not in options
    kept = [None]
    if options["write_mode"] == "upsert" and (only_follows or (has_run_alike and not scenario.is_cdc)):
        kept += ["versions"] * 2 + ["deleted rows"] * 2 * bool(scenario.is_cdc or options.get("delete_missing"))
    shaping = Shaping(
        prefix=random.choice(["", "raw_"]),
        note=random.choice(["note", "memo"]),
        hashes=random.random() < 0.6,
        sharded=bool(has_run_alike and random.random() < 0.7),
        keeps=random.choice(kept),
        filters=scenario.is_cdc and options["write_mode"] == "upsert" and random.random() < 0.5,
    )
    added = {"target_name": shaping.prefix + "{table}", "loaded_at": random.choice([None, "_loaded_at"])}
    masks = {"note": "hash"} if shaping.hashes else {}
    if policy != "evolve":  # whose earlier run lacks the column
        covered = random.choice([None, "excluded", "nulled"])
        added |= {"exclude_columns": ["ext*"]} if covered == "excluded" else {}
        masks |= {"extra": "null"} if covered == "nulled" else {}
    added |= {"mask": masks, "mask_key": "soak_key" if shaping.hashes else None}
    if scenario.source == "postgres" and is_database and random.random() < 0.5:
        added["type_map"] = {"integer": "bigint"}
    if shaping.sharded:
        added["shard"] = {"tenant": "own"}
    if shaping.keeps == "versions":
        added["write_mode"] = "history"
    elif shaping.keeps:
        added |= {"write_mode": "upsert", "soft_delete": "gone_at", "delete_missing": not scenario.is_cdc}

    def shaped(given):
        tables = [Table(table) if isinstance(table, str) else table for table in given["tables"]]
        tables = [table.replace(rename={"note": shaping.note}) for table in tables]
        tables = [t.replace(where=_FILTER) if shaping.filters and t.name == "other" else t for t in tables]
        return given | added | {"tables": tables}

    scenario.shaping, scenario.options = shaping, shaped(options)
    scenario.earlier = earlier and shaped(earlier)
    if shaping.sharded:
        scenario.earlier["schema_policy"] = "create_missing_only"
        as_load = {"mode": "load", "structure_only": False, "delete_missing": shaping.keeps == "deleted rows"}
        whole = [table.replace(where=None) for table in scenario.earlier["tables"]]
        scenario.neighbour = scenario.earlier | as_load | {"tables": whole, "shard": {"tenant": "neighbour"}}
    return scenario


class ShapedTarget:
    """Shows a target as if it were not shaped, but for its hashes. Its other methods are the target's own."""

    def __init__(self, target, shaping):
        self._target, self._shaping = target, shaping

    def __getattr__(self, name):
        return getattr(self._target, name)

    def look(self, names, tenant="own", live=True):
        prefix = self._shaping.prefix
        tables = [prefix + name for name in names]
        if self.engine == "files":
            seen = self._target.look(tables, tenant if self._shaping.sharded else None)
        else:
            seen = self._target.look(tables, self._shaping.select(tenant, live))
        return {name.removeprefix(prefix): found for name, found in seen.items()}

    def contents(self):
        """Without the times, which differ from run to run."""
        if self.engine == "files":
            return {name: _timeless(rows) for name, rows in self._target.contents().items()}
        return {name: (definition, _timeless(rows)) for name, (definition, rows) in self._target.contents().items()}


def _timeless(rows):
    def is_time(value):
        return isinstance(value, datetime) or (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[ T]\d", value))

    return sorted((tuple("a time" if is_time(value) else value for value in row) for row in rows), key=repr)


def check_against_model(scenario, target, source_states):
    """`source_states` are the landed rows of a CDC stream's source, at the start and after each transaction."""
    shaping, names = scenario.shaping, scenario.names
    live, ended = target.look(names), target.look(names, live=False) if shaping.keeps else {}
    for name in names:
        states = [state[name] for state in source_states] if scenario.is_cdc else _states_of_load(scenario, name)
        assert live[name] == states[-1], f"{name} differs from the model in {_some(live[name], states[-1])}"
        gone = sum((before - after for before, after in pairwise(states)), Counter())
        if shaping.keeps == "versions":
            assert ended[name] == gone, f"The old versions in {name} differ in {_some(ended[name], gone)}"
        elif shaping.keeps:
            stamped, lost = _keys(ended[name]), _keys(gone) - _keys(states[-1])
            assert lost - _changed_keys(scenario) <= stamped <= lost, f"{name} has wrong stamps on {stamped ^ lost}."
    if scenario.neighbour:
        loaded = [table.name for table in scenario.neighbour["tables"]]
        expected = {name: shaping.landed(name, scenario.old[name]) for name in loaded}
        assert target.look(loaded, tenant="neighbour") == expected, "Another shard's rows have changed."


def _keys(rows):
    return {row[0] for row in rows}


def _changed_keys(scenario):
    """A row that gets another key is not deleted, and need leave no stamped one behind."""
    statements = str(scenario.transactions + scenario.later_transactions)
    return set(re.findall(r"SET id = -\d+ WHERE id = (\d+)", statements))


def _some(found, expected):
    return f"{list(found - expected)[:2]}, which are extra, and {list(expected - found)[:2]}, which are missing."


def _states_of_load(scenario, name):
    """A table's live rows before the load, and after it."""
    options, earlier = scenario.options, scenario.earlier
    was_loaded = earlier and not earlier.get("structure_only") and name in [table.name for table in earlier["tables"]]
    old = scenario.old[name] if was_loaded and options["schema_policy"] != "drop_and_recreate" else []
    new = scenario.new[name]
    if old and scenario.has_cursor and options["schema_policy"] != "evolve":  # a new column makes it start over
        new = [row for row in new if row[0] >= old[-1][0]]
    old_keys, new_keys = _keys(old), _keys(new)
    unmatched = [row for row in old if row[0] not in new_keys]
    match options["write_mode"]:
        case "append":
            after = old + new
        case "upsert" | "replace" | "history" if not options.get("delete_missing"):
            after = unmatched + new
        case "update":
            after = unmatched + [row for row in new if row[0] in old_keys]
        case "delete":
            after = unmatched
        case "replace_window":
            after = [row for row in old if row[1] not in _WINDOW] + [row for row in new if row[1] in _WINDOW]
        case _:
            after = new
    return [scenario.shaping.landed(name, rows) for rows in (old, after)]
