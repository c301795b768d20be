"""Seeded inputs for the planner: `plan(**case(seed))`. A few are refused with a `StreamError`, as a user's would be."""

from dataclasses import replace
from datetime import timedelta
from random import Random

from airflow_streams_provider import Files, StreamError, Table
from airflow_streams_provider.core.schema import Attachment, Event, Right, TableName
from airflow_streams_provider.core.spec import UpsertIfKeyed

from .support import ANALYTIC, ENGINES, LAKES, LEDGER, TARGET_SCHEMA, WHOLE_TASK, plan
from .tables import RUN, STARTED, existing, history, receipt, table, trigger, with_column

POLICIES = {
    "create_missing_only": 8,
    "drop_and_recreate": 3,
    "evolve": 4,
    "fail_if_exists": 1,
    "validate_existing": 1,
    "ignore": 1,
}
MODES = {
    "fail_if_not_empty": 1,
    "append": 3,
    "truncate_and_load": 4,
    "upsert": 6,
    "replace": 2,
    "update": 1,
    "delete": 1,
    "replace_window": 2,
}
FILE_MODES = {"fail_if_not_empty": 3, "append": 6, "truncate_and_load": 8, "replace_window": 5, "upsert": 1}
PHASES = {
    WHOLE_TASK: 16,
    ("validate", "create", "finalize"): 1,
    ("validate",): 2,
    ("create",): 2,
    ("truncate",): 1,
    ("write",): 4,
    ("finalize",): 2,
}
# A column as the source has it, and what else a target may have in its place. None is no column.
COLUMNS = {
    "n integer": ["n bigint", "n smallint", "n integer not null", "n integer default 2", "n date", None],
    "code varchar(9) not null unique": ["code varchar(9) not null", "code varchar(4) not null unique", None],
    "price numeric(12,4) default 1": ["price numeric(12,2)", "price numeric(20,4) default 1", None],
    "amount integer check (amount > 0)": ["amount integer", "amount integer check (amount > 1)"],
    "stock integer check (stock > 0) not valid": ["stock integer check (stock > 0)"],
    "twice integer as (id * 2)": ["twice integer", "twice integer as (id * 3)", None],
    "note text": ["note varchar(20)", None],
    "tag varchar(5) indexed": ["tag varchar(5)", "tag varchar(5) unique"],
}
KEYS = {
    "id integer primary key": 10,
    "id integer primary key identity": 4,
    "id integer not null unique": 1,
    "id integer primary key, part integer primary key": 1,
    "id integer not null": 1,
}
REFERENCES = {
    "": 6,
    " on delete cascade": 3,
    " on delete set null": 1,
    " on update cascade": 1,
    " on delete cascade on update cascade": 1,
    " not valid": 1,
}
EXTRA_COLUMNS = ["own integer", "own integer not null", "own integer not null default 1", "own integer unique"]
ATTACHMENTS = [
    Attachment("policy p", restore=("CREATE POLICY p",)),
    Attachment("rule r"),
    Attachment("row security", remedy="Turn it off."),
    Attachment("setting fillfactor", is_replaced=True),
]


def shaped_case(seed):
    """A case with some shaping options. Its target's tables were made without them, as by earlier runs."""
    arguments, random = case(seed), Random(seed)
    choices = {
        "naming": "snake_case",
        "loaded_at": "_loaded_at",
        "type_map": {"integer": "bigint"},
        "exclude_columns": [random.choice(["n", "c*", "*_id"])],
        "mask": {random.choice(["id", "*id", "code", "day"]): random.choice(["hash", "null"])},
    }
    if arguments.get("write_mode") == "upsert":
        choices["write_mode"] = "history"
    if arguments.get("delete_missing"):
        choices["soft_delete"] = "deleted_at"
    arguments |= {name: value for name, value in choices.items() if random.random() < 0.3}
    if random.random() < 0.3:
        arguments["tables"] = [one.replace(rename={"day": "On Day"}) for one in arguments["tables"]]
    return arguments | {"mask_key": "key"}


def case(seed):
    """The arguments of `support.plan`."""
    return _Generator(seed).arguments()


class _Generator:
    def __init__(self, seed):
        self.random = Random(seed)
        self.engine = self.random.choice([*ENGINES, *["postgres"] * 3, "mariadb", "mariadb", "sqlite"])
        self.source_engine = self.weighted({"postgres": 3, "mariadb": 1})
        self.is_cdc = self.engine != "files" and self.chance(0.08)
        self.names = list("abcd"[: self.weighted({1: 4, 2: 4, 3: 2, 4: 1})])
        # In most cases all tables are in one state, as they are in most streams.
        self.usual_state = self.target_state()
        self.policy = self.weighted(POLICIES)
        self.mode = self.write_mode()

    def chance(self, probability):
        return self.random.random() < probability

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def some(self, things, probability):
        return [thing for thing in things if self.chance(probability)]

    def target_state(self):
        return self.weighted({"missing": 3, "empty": 2, "filled": 9, "unfinished": 2})

    def write_mode(self):
        if self.is_cdc:
            return self.weighted({"upsert": 5, "append": 1})
        mode = self.weighted(FILE_MODES if self.engine == "files" else MODES)
        return "append" if (self.policy, mode) == ("drop_and_recreate", "replace_window") else mode

    def arguments(self):
        columns = self.columns()
        source = [self.source_table(name, columns[name]) for name in self.names]
        options = self.stream_options()
        options["tables"] = [self.table_options(schema, options) for schema in source]
        self.make_consistent(options)
        target = [found for name in self.names if (found := self.target_table(name, columns[name], options))]
        target += self.unselected_children(target)
        arguments = {"source": source, "target": target, "engine": self.engine, **options, **self.task()}
        arguments |= self.surroundings()
        return _with_stored_cursors(arguments, self)

    # The source

    def columns(self):
        keys = {name: self.weighted(KEYS) for name in self.names}
        if self.chance(0.1):
            keys = dict.fromkeys(self.names, "id varchar(9) primary key")
        id_type = keys["a"].split()[1]
        parents = [name for name, key in keys.items() if "part" not in key and key != "id integer not null"]
        columns = {}
        for name in self.names:
            chosen = [keys[name], "day date", *self.some(COLUMNS, 0.3)]
            if id_type != "integer":
                chosen = [column for column in chosen if "(id * 2)" not in column]
            for parent in parents:
                if self.chance(0.5 if parent < name else 0.1):
                    chosen.append(f"{parent}_id {id_type} references {parent}{self.weighted(REFERENCES)}")
            columns[name] = chosen
        return columns

    def described(self, name, columns):
        text = ", ".join(columns)
        if self.source_engine != "postgres":
            text = text.replace("numeric", "decimal").replace(" not valid", "")
        return table(name, text, engine=self.source_engine)

    def source_table(self, name, columns):
        schema = self.described(name, columns)
        if schema.by_name["id"].autoincrement:
            schema = with_column(schema, "id", last_issued=self.random.choice([None, 7, 2**40]))
        rare = {
            "transactional": False,
            "unreadable": "Row security hides rows.",
            "left_behind": ("rule r",),
            "triggers": (trigger(),),
        }
        return replace(schema, **dict(self.some(rare.items(), 0.02)))

    # The options

    def stream_options(self):
        options = {"schema_policy": self.policy, "write_mode": self.mode}
        choices = [
            ("cascade", True, 0.3),
            ("indexes", False, 0.05),
            ("foreign_keys", False, 0.05),
            ("keep_readable", True, 0.08),
            ("allow_empty", True, 0.15),
            ("fail_on_warning", True, 0.05),
            ("triggers", self.random.choice(["fire", "disable"]), 0.2),
            ("zero_dates", "null", 0.05),
            ("nul_characters", "replace", 0.05),
        ]
        if self.is_cdc:
            options |= {"mode": "cdc", "name": "replica"}
            choices.append(("soft_delete", "deleted_at", 0.25))
        else:
            choices += [
                ("atomic", False, 0.15),
                ("delete_missing", True, 0.45),
                ("structure_only", True, 0.03),
                ("max_shrink", 0.5, 0.1),
                ("parallelism", 3, 0.2),
                ("max_bad_rows", 2, 0.03),
                ("full_refresh", ["a"], 0.08),
                ("pre_sql", self.weighted({"DELETE FROM log": 4, "TRUNCATE log": 1, "COMMIT": 1}), 0.05),
                ("check_sql", "SELECT true", 0.05),
                ("write_sql", "INSERT INTO log VALUES (:id)", 0.02),
            ]
        options |= {name: value for name, value, probability in choices if self.chance(probability)}
        if self.engine == "files":
            layouts = [Files("/exports/"), Files("/exports/", format="csv"), Files("/exports/t.csv")]
            by_day = Files("/exports/", partition_by=self.weighted({"day(day)": 4, "month(day)": 1}))
            options["to"] = by_day if self.chance(0.5) else self.random.choice(layouts)
        return options

    def table_options(self, schema, stream):
        name, options = schema.name.name, {}
        if self.chance(0.15):
            options["write_mode"] = self.write_mode()
        if self.chance(0.08):
            options["columns"] = ["id", "day", *self.some(list(schema.by_name)[1:], 0.6)]
        if self.chance(0.06):
            options["primary_key"] = self.random.choice([["id"], ["ID", "day"], ["day"]])
        if self.chance(0.05):
            options["types"] = {"id": self.random.choice(["bigint", "varchar(20)"])}
        if self.chance(0.04):
            options["allow_empty"] = self.chance(0.5)
        if self.engine in LAKES and self.chance(0.3):
            options["partition_by"] = self.random.choice(["day(day)", "month(day)", "id"])
        if not self.is_cdc:
            options |= self.partial_read(options.get("write_mode", self.mode), stream)
        return (UpsertIfKeyed if self.chance(0.04) else Table)(name, **options)

    def partial_read(self, mode, stream):
        options = {}
        if self.chance(0.12):
            options["where"] = self.weighted({"day > '2020-01-01'": 4, "random() < 0.5": 1})
        if self.chance(0.05):
            options |= {"query": "SELECT 1", "primary_key": ["id"]}
        if self.chance(0.05):
            options["version"] = "day"
        wipes = mode == "truncate_and_load" or self.policy == "drop_and_recreate"
        deletes_missing = mode == "upsert" and stream.get("delete_missing")
        if mode == "replace_window" or (not wipes and self.chance(0.1)):
            options["window"] = "day"
        elif not wipes and not deletes_missing and self.chance(0.2):
            options |= self.random.choice([{"cursor": "day"}, {"cursor": "id"}, {"cursor": "id", "lookback": 2}])
        return options

    def make_consistent(self, options):
        """Removes what the options' own validation would refuse, so that most cases reach the planner."""
        tables = options["tables"]
        if "upsert" not in {one.write_mode or self.mode for one in tables} or "max_bad_rows" in options:
            options.pop("delete_missing", None)
        if "atomic" in options:
            options.pop("keep_readable", None)
        if "write_sql" in options:
            for name in ("schema_policy", "write_mode", "pre_sql", "delete_missing"):
                options.pop(name, None)
        if any(one.window for one in tables):
            options |= {"window_start": "2024-01-01", "window_end": "2024-01-02"}

    # The target

    def target_table(self, name, columns, options):
        state = self.usual_state if self.chance(0.8) else self.target_state()
        if state == "missing":
            return None
        columns = [self.drifted(column) for column in columns]
        if self.chance(0.1):
            columns.append(self.random.choice(EXTRA_COLUMNS))
        if "soft_delete" in options and self.chance(0.8):
            columns.append("deleted_at timestamp")
        like = self.described(name, [column for column in columns if column])
        fields = {"rows": state == "filled" or (state == "unfinished" and self.chance(0.4))}
        fields["unfinished"] = state == "unfinished"
        if state == "unfinished" or self.chance(0.4):
            fields["history"] = self.history()
        if self.chance(0.12):
            fields["receipt"] = self.receipt()
        return existing(like, schema=self.schema_fields(), found=self.found_fields(), **fields)

    def drifted(self, column):
        if column in COLUMNS and self.chance(0.15):
            return self.random.choice(COLUMNS[column])
        if " references " in column and self.chance(0.1):
            return column.partition(" references ")[0]
        if column == "id varchar(9) primary key" and self.chance(0.3):
            return f"{column} case-insensitive"
        if column == "day date" and self.chance(0.3):
            return self.weighted({"day date indexed": 6, "day timestamp": 1, "day varchar(10)": 1})
        return column

    def history(self):
        runs = [RUN, "another run"]
        return history(self.random.choice(runs), self.random.choice([0, 0, 1, 2]), {"run": self.random.choice(runs)})

    def receipt(self):
        return receipt(
            rows_written=self.weighted({3: 4, 0: 1, None: 2}),
            number=self.weighted({1: 8, 3: 1}),
            generation=self.random.choice(["", "before a clear"]),
            started=STARTED + timedelta(hours=self.weighted({-1: 4, 1: 1})),
            epoch=self.weighted({"first": 4, "an older one": 1}),
        )

    def schema_fields(self):
        events = self.random.choice([Event.INSERT, Event.UPDATE, Event.DELETE, Event.TRUNCATE, ~Event.NONE])
        choices = [
            ("triggers", (trigger(events, before=self.chance(0.3), switchable=self.engine == "postgres"),), 0.1),
            ("comment", "Ours", 0.03),
        ]
        if self.engine == "postgres":
            choices += [
                ("attachments", tuple(self.some(ATTACHMENTS, 0.4)), 0.15),
                ("partitioned", True, 0.05),
                ("children", (TableName(TARGET_SCHEMA, "heir"),), 0.02),
                ("refuses", {Event.UPDATE: "It is published.", Event.DELETE: "It is published."}, 0.02),
            ]
        elif self.engine in ("mariadb", "mysql"):
            choices.append(("transactional", False, 0.04))
        elif self.engine == "files":
            choices = [("options", "tsv", 0.08)]
        elif self.engine in LAKES:
            choices = [("partition_by", ("day(day)",), 0.3), ("indexes", (), 0.05)]
        elif self.engine in ("doris", "duckdb"):
            choices = []
        return {name: value for name, value, probability in choices if self.chance(probability)}

    def found_fields(self):
        choices = [("dependants", ("view v",), 0.08), ("swappable", False, 0.15)]
        if self.engine == "files":
            choices = [("foreign_files", ("theirs.csv",), 0.1)]
        elif self.engine in ANALYTIC:
            choices = []
        elif self.engine != "doris":
            choices.append(("grant_to_see_references", "GRANT PROCESS;", 0.03))
        return {name: value for name, value, probability in choices if self.chance(probability)}

    def unselected_children(self, target):
        parents = self.some([one.like.name.name for one in target if one.like.is_unique(["id"])], 0.12)
        columns = "id integer primary key, parent_id integer references {}{}"
        return [
            existing(f"{parent}_notes", columns.format(parent, self.weighted(REFERENCES)), rows=True)
            for parent in parents
        ]

    def surroundings(self):
        state = {}
        if self.chance(0.12):
            state["protected"] = True
        if self.chance(0.01):
            state["read_only"] = True
        for field, probability in (("forgotten", 0.05), ("read_by_source", 0.02), ("own_sources", 0.01)):
            if self.chance(probability):
                state[field] = {"a"}
        if self.chance(0.01):
            state["others"] = {"a": "view"}
        if self.engine == "doris":
            state |= {"takes_deletes": self.chance(0.8), "one_phase_tables": set(self.some(self.names, 0.15))}
        lacks = []
        if self.engine not in ("files", "doris", "sqlite", *ANALYTIC) and self.chance(0.2):
            state["has_ledger"] = self.chance(0.7)
            lacks = self.some([f"{right} on {name}" for name in (*self.names, LEDGER) for right in Right], 0.1)
        return {"state": state, "lacks": lacks}

    # The task

    def task(self):
        attempt = {"number": self.weighted({1: 2, 2: 1}), "backfill": self.chance(0.1)}
        if self.chance(0.03):
            attempt["templated_targets"] = frozenset({"a"})
        if self.is_cdc:
            others = self.names[1:]
            again = self.some(self.names, 0.4)
            replicated = [name for name in self.some(others, 0.4) if name not in again]
            return {"attempt": attempt, "copied_again": again, "replicated": replicated}
        phases = self.weighted(PHASES)
        task = {"attempt": attempt, "phases": phases}
        if "write" not in phases and "truncate" not in phases and self.chance(0.3):
            task["knows_write_mode"] = False
        if phases in (WHOLE_TASK, ("validate",)) and self.chance(0.1):
            task["split"] = True
        return task


def _with_stored_cursors(arguments, generator):
    """Gives most tables that have a cursor the position that an earlier run of the same stream would have stored."""
    if not any(one.cursor for one in arguments["tables"]):
        return arguments
    try:
        earlier = plan(**arguments | {"target": [], "phases": WHOLE_TASK, "knows_write_mode": True})
    except StreamError:
        return arguments
    cursors = {one.name.name: one.load.cursor for one in earlier.tables if one.load and one.load.cursor}
    target = []
    for one in arguments["target"]:
        cursor = cursors.get(one.like.name.name)
        if cursor and generator.chance(0.85):
            stored = cursor.stored() | {"position": "2024-01-01" if cursor.column.name == "day" else "40"}
            if generator.chance(0.15):
                stored[generator.random.choice(["signature", "columns", "write_mode"])] = "another"
            record = replace(one.history or history("another run", 1), cursors={"cursors": stored})
            one = replace(one, history=record)
        target.append(one)
    return arguments | {"target": target, "name": "cursors"}
