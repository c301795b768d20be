"""What a task is asked to do: the user's options, and the phases that it covers."""

from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from .attempt import Attempt
from .errors import ConfigError
from .modes import WriteMode
from .plan import Phase
from .policies import SchemaPolicy
from .schema import TableName
from .spec import StreamSpec
from .state import TargetRequest


@dataclass(frozen=True)
class Job:
    spec: StreamSpec
    attempt: Attempt = field(default_factory=Attempt)
    phases: frozenset[Phase] = frozenset(Phase) - {Phase.TRUNCATE}
    knows_write_mode: bool = True
    follows_log: bool = False  # it is part of a CDC run, whose checkpoint stands in for receipts
    replicated: frozenset[TableName] = frozenset()  # target tables that CDC has brought to the snapshot's position
    split: bool = False  # other tasks write its rows, into staging tables

    @property
    def at_once(self) -> int:
        """How many connections read inside this task."""
        return 1 if self.split or Phase.WRITE not in self.phases else self.spec.parallelism or 1

    def alone(self) -> "Job":
        """The same work, over one connection."""
        return replace(self, spec=self.spec.model_copy(update={"parallelism": None}))

    @property
    def applies_policy(self) -> bool:
        """False in a task that comes after the one that creates tables."""
        return bool(self.phases & {Phase.VALIDATE, Phase.CREATE})

    @property
    def may_create(self) -> bool:
        passive = self.spec.schema_policy in (SchemaPolicy.VALIDATE_EXISTING, SchemaPolicy.IGNORE)
        return Phase.CREATE in self.phases and not passive

    @property
    def empties_first(self) -> bool:
        """Whether tables are emptied in a commit of their own, by this task or by one that it validates for."""
        return Phase.TRUNCATE in self.phases or (self.applies_policy and not self.spec.atomic)

    @property
    def plans_rows(self) -> bool:
        return self.knows_write_mode and not self.spec.structure_only and self.phases != {Phase.FINALIZE}

    @property
    def time_zone(self) -> tzinfo:
        name = self.spec.window_timezone
        try:
            return ZoneInfo(name) if name else self.attempt.timezone
        except (ZoneInfoNotFoundError, ValueError):
            raise ConfigError(f"window_timezone {name!r} is unknown. Give a name such as 'Europe/Berlin'.") from None

    @cached_property
    def request(self) -> TargetRequest:
        spec = self.spec
        adding = {WriteMode.APPEND, WriteMode.FAIL_IF_NOT_EMPTY}
        return TargetRequest(
            self.attempt,
            ledger_schema=spec.ledger_schema,
            connections=self.at_once,
            creates_tables=self.may_create,
            drops_tables=spec.schema_policy is SchemaPolicy.DROP_AND_RECREATE,
            drops_empty_tables=self.applies_policy,
            changes_rows=not spec.modes <= adding,
            deletes_rows=spec.delete_missing or not spec.modes <= {*adding, WriteMode.UPSERT, WriteMode.UPDATE},
            allows_cascade=spec.cascade,
            is_verified=spec.verify_after,
            named_types=frozenset(native for table in spec.tables or () for native in table.types.values()),
            time_zone=self.time_zone,
            cdc_stream=spec.state_name if self.follows_log or spec.mode == "cdc" else None,
            replicated=self.replicated,
        )
