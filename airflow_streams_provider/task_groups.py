"""A stream as one task for each phase."""

import inspect
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, TaskGroup

from .config.formats import names_no_ends
from .core.errors import ConfigError
from .core.modes import WriteMode
from .core.places import Database
from .core.plan import Phase
from .operators import CdcApplyOperator, LoadOperator, SchemaPolicyOperator, VerifyOperator
from .operators.base import ARGUMENTS, MAP_LABEL, declared_stream
from .operators.split import DivideOperator, PublishOperator, WritePartOperator
from .stream import Stream

_OF_GROUP = frozenset(inspect.signature(TaskGroup.__init__).parameters)
_OF_TASKS = frozenset(inspect.signature(BaseOperator.__init__).parameters) - {"self", "task_id", "kwargs"}


class StreamTaskGroup(TaskGroup):
    """
    ``validate >> create >> write >> finalize``; with ``atomic=False``, ``truncate`` comes before ``write``.
    With ``verify_after=True``, ``verify`` comes last. With ``mode="cdc"`` it has the one task ``replicate``.

    With ``split=True``, ``write`` is mapped over tables and key ranges and fills staging tables, which ``finalize``
    publishes in one commit. ``parallelism`` then says how many of those tasks run at once.

    Takes ``stream=`` and any option of ``Stream``, the arguments of ``TaskGroup``, and those of an operator, such as
    ``retries``, which go to each task.
    """

    def __init__(self, group_id: str, *, stream: Stream | None = None, split: bool = False, **options: Any) -> None:
        super().__init__(group_id=group_id, **_take(options, _OF_GROUP))
        of_tasks = _take(options, _OF_TASKS)
        inherited = {**self.dag.default_args, **self.default_args}
        if stream is None:
            options = {name: inherited[name] for name in ARGUMENTS if name in inherited} | options
            stream = inherited.get("stream")
        stream = declared_stream(stream, options, {})
        # Explicit arguments keep default_args from overriding the stream, and let Airflow see other tasks' outputs.
        shared = {
            name: options.get(name) if name in ("source", "target", "tables", "name") else None for name in ARGUMENTS
        }
        outlets = of_tasks.pop("outlets", None)
        common = {"stream": stream, "task_group": self, "dag": self.dag, **shared, **of_tasks}
        tasks = _split_tasks(stream, common) if split else _phase_tasks(stream, common)
        if stream.verify_after and stream.mode == "load":
            tasks.append(VerifyOperator(task_id="verify", **common))
        if outlets:  # they announce the result, so only the last task has them
            tasks[-1].add_outlets(outlets if isinstance(outlets, list) else [outlets])
        for earlier, later in pairwise(tasks):
            earlier.set_downstream(later)

    @classmethod
    def from_file(cls, path: str | Path, group_id: str | None = None, **options: Any) -> TaskGroup:
        """
        The group for a stream file; if it has several source connections, a group with one inside for each.

        A relative path starts at the folder of the calling file, since Airflow parses DAGs from anywhere.
        """
        path = Path(sys._getframe(1).f_code.co_filename).parent / path
        ends = _take(options, frozenset({"source", "target", "tables"})) if names_no_ends(path) else {}
        streams = Stream.all_from_file(path, **ends)
        group_id = group_id or _identifier(streams[0].name or path.stem)
        if len(streams) == 1:
            return cls(group_id, stream=streams[0], **options)
        outer = TaskGroup(group_id=group_id, **_take(options, _OF_GROUP))
        for number, stream in enumerate(streams, 1):
            cls(
                f"{_identifier(getattr(stream.source, 'conn_id', None) or 'files')}_{number}",
                stream=stream,
                parent_group=outer,
                dag=outer.dag,
                **options,
            )
        return outer


def _phase_tasks(stream: Stream, common: dict[str, Any]) -> list[Any]:
    if stream.mode == "cdc":  # its snapshot and its position must come from one task
        return [CdcApplyOperator(task_id="replicate", **common)]
    empties_first = not stream.atomic and WriteMode.TRUNCATE_AND_LOAD in stream.modes
    skipped = {Phase.VERIFY} if empties_first else {Phase.VERIFY, Phase.TRUNCATE}
    skipped |= {Phase.TRUNCATE, Phase.WRITE} if stream.structure_only else set()
    skipped |= {Phase.CREATE, Phase.FINALIZE} if stream.write_sql else set()
    return [
        (LoadOperator if phase in LoadOperator.own_phases else SchemaPolicyOperator)(
            task_id=str(phase), phase=str(phase), **common
        )
        for phase in Phase
        if phase not in skipped
    ]


def _split_tasks(stream: Stream, common: dict[str, Any]) -> list[Any]:
    obstacles = {
        "mode='cdc'": stream.mode == "cdc",
        "a source or target that is no database": not all(
            isinstance(end, Database) for end in (stream.source, stream.target)
        ),
        "atomic=False": not stream.atomic,
        **{option: getattr(stream, option) for option in ("structure_only", "write_sql", "max_bad_rows")},
    }
    if found := [name for name, present in obstacles.items() if present]:
        raise ConfigError(f"split=True can't go with {' or '.join(found)}. Leave one of them out.")
    validate = SchemaPolicyOperator(task_id="validate", phase="validate", **common)
    create = DivideOperator(task_id="create", **common)
    mapped = {"max_active_tis_per_dagrun": stream.parallelism, "map_index_template": MAP_LABEL} | common
    write = WritePartOperator.partial(task_id="write", **mapped).expand(part=create.output)
    return [validate, create, write, PublishOperator(task_id="finalize", parts=create.output, **common)]


def _take(options: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names & options.keys()}


def _identifier(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)
