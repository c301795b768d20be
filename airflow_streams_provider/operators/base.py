"""What all operators share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, XComArg
from airflow.sdk.exceptions import AirflowFailException

from ..core.errors import ConfigError, PolicyError, suggest
from ..core.files import Files
from ..core.modes import WriteMode
from ..core.options import Options
from ..core.places import Database, framed
from ..core.plan import Phase
from ..core.policies import SchemaPolicy
from ..core.spec import Query, Table, is_template
from ..core.verification import MismatchError
from ..stream import Stream
from .link import ReportLink

if TYPE_CHECKING:
    from ..core.attempt import Attempt
    from ..core.job import Job
    from ..page.outcome import Command, Outcome
    from ..transfer.report import Report
    from ..transfer.runner import Runner

ARGUMENTS = ("source", "target", "tables", "name", "schema_policy", "write_mode")
MAP_LABEL = "{{ task.map_label(ti.map_index) }}"
_LATER = object()  # what `expand` may yet supply


class Refusal(PolicyError, AirflowFailException):
    """Airflow does not retry it."""


class ConfigRefusal(Refusal, ConfigError):
    """The same, for a wrong option."""


class Mismatch(MismatchError, AirflowFailException):
    """Nor this."""


@contextmanager
def _not_retried() -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise (ConfigRefusal if isinstance(error, ConfigError) else Refusal)(str(error)) from None
    except MismatchError as error:
        raise Mismatch(error.verification, error.report) from None


def _is_deferred(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_deferred, value))
    return value is _LATER or isinstance(value, XComArg)


def declared_stream(stream: Stream | None, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> Stream:
    """The stream that some arguments describe. What another task has yet to return gets a stand-in."""
    given = {name: value for name, value in arguments.items() if value is not None}
    windowed = given.get("write_mode", getattr(stream, "write_mode", None)) == WriteMode.REPLACE_WINDOW
    staging_tables_for = {
        "source": "later",
        "target": "later",
        "tables": Table("later", window="later" if windowed else None),
    }
    for policy in ("schema_policy", "write_mode"):
        if isinstance(given.get(policy), XComArg):
            raise ConfigError(f"{policy} can't be a task's output, since it is checked at parsing. Give a literal.")
    given = {name: staging_tables_for.get(name) if _is_deferred(value) else value for name, value in given.items()}
    if stream is not None and not isinstance(stream, Stream):
        raise ConfigError(f"stream must be a Stream, not {type(stream).__name__}. For a file, use Stream.from_file.")
    return stream.replace(**given) if stream else Stream(**{**defaults, **given})


class StreamOperator(BaseOperator):
    """
    Runs some phases of a stream.

    :param source: An Airflow connection id, a ``Database``, ``Files``, a ``Query``, a DataFrame or an Arrow table,
        or the output of a task that returns one of these or a list of dicts. (templated)
    :param target: A connection id, a ``Database`` or ``Files``. (templated)
    :param tables: Names, patterns or ``Table`` objects. By default, every table. (templated)
    :param name: What the stream's state is kept under. (templated)
    :param schema_policy: What happens to the target's tables.
    :param write_mode: What happens to its rows.
    :param stream: A ``Stream``, for all other options. An argument beside it overrides it. (templated)
    :param phase: The one phase to run.
    """

    template_fields: Sequence[str] = ("source", "target", "tables", "name", "stream")
    template_ext: Sequence[str] = (".sql",)
    default_options: ClassVar[Mapping[str, Any]] = {}
    operator_extra_links: Collection[BaseOperatorLink] = (ReportLink(),)
    mode: ClassVar[str] = "load"
    command: ClassVar["Command"] = "run"  # what its report is of
    own_phases: ClassVar[Sequence[Phase]]  # what `phase` may be
    all_phases: ClassVar[Sequence[Phase]]  # what runs without it

    _explicit: frozenset[str]

    def __new__(cls, *_: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_explicit"] = frozenset(kwargs)  # `__init__` gets default_args mixed in
        return self

    def __init__(
        self,
        *,
        source: Any = None,
        target: str | Database | Files | XComArg | None = None,
        tables: str | Sequence[str | Table] | XComArg | None = None,
        name: str | None = None,
        schema_policy: SchemaPolicy | str | None = None,
        write_mode: WriteMode | str | None = None,
        stream: Stream | None = None,
        phase: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source, self.target, self.tables, self.name = framed(source), target, tables, name
        self.schema_policy, self.write_mode, self.stream, self.phase = schema_policy, write_mode, stream, phase
        self._runner: Runner | None = None
        self._outcome: Outcome | None = None
        self.has_page = False
        self.iteration: int | None = None  # of the loop that it runs in
        if stream is not None and "stream" in self._explicit:
            for inherited in (kwargs["default_args"].keys() & ARGUMENTS) - self._explicit:
                setattr(self, inherited, None)
        self._selects = self.tables is not None
        with _not_retried():  # a wrong literal fails here, when the DAG is parsed or the task is unmapped
            self._check_phase(phase)
            self._declared = self._stream()
        if not self._declared.report_to:
            self.operator_extra_links = tuple(x for x in self.operator_extra_links if not isinstance(x, ReportLink))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """As Airflow's, and a wrong literal fails when the DAG is parsed."""
        cls._check_phase(kwargs.get("phase"))
        later = dict.fromkeys(("source", "target", "tables"), _LATER)
        for name in kwargs.keys() & ARGUMENTS:  # one by one, since `expand` may supply what makes them agree
            if kwargs[name] is not None:
                declared_stream(None, later | {name: kwargs[name]}, {})
        if kwargs.get("tables") is None:
            kwargs.setdefault("map_index_template", MAP_LABEL)
        return super().partial(**kwargs)

    def map_label(self, index: int) -> str:
        """What the UI calls this task among those that `expand` made: its tables, if they are what tells it apart."""
        given: Any = self.tables if isinstance(self.tables, list | tuple) else [self.tables]
        names = (table.target_name or table.name if isinstance(table, Table) else table for table in given)
        return self.as_label(", ".join(str(name) for name in names if name) or str(index))

    def as_label(self, text: str) -> str:
        # Native rendering would make a number of "2024", on which Airflow fails the task.
        return repr(text[:250]) if self.dag.render_template_as_native_obj else text[:250]

    @classmethod
    def _check_phase(cls, phase: str | None) -> None:
        if phase is not None and phase not in cls.own_phases:
            raise ConfigError(f"{cls.__name__} has no phase {phase!r}. {suggest(str(phase), cls.own_phases)}")

    def _stream(self) -> Stream:
        stream = declared_stream(self.stream, self.arguments(), self.default_options)
        if stream.mode != self.mode:
            remedy = "Use CdcApplyOperator." if stream.mode == "cdc" else "Give the stream mode='cdc'."
            raise ConfigError(f"{type(self).__name__} can't run a stream whose mode is {stream.mode!r}. {remedy}")
        return stream

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ARGUMENTS}

    def render_template(self, content: Any, context: Context, jinja_env: Any = None, seen_oids: Any = None) -> Any:
        if isinstance(content, Options | Database | Query) and id(content) not in (seen_oids or ()):
            with _not_retried():
                return content.rendered(lambda value: self.render_template(value, context, jinja_env, seen_oids))
        if isinstance(content, str) and not is_template(content) and not content.endswith(tuple(self.template_ext)):
            return content  # native rendering would make a number of the name "1_000"
        rendered = super().render_template(content, context, jinja_env, seen_oids)
        return framed(rendered) if content is self.source else rendered

    def knows_write_mode(self) -> bool:
        return True

    def execute(self, context: Context) -> Any:
        from ..core.job import Job
        from ..page.outcome import Outcome
        from ..reports import record
        from .folds import Folds
        from .showing import show

        with _not_retried():
            if self._selects and self.tables is None:
                raise ConfigError("tables came out as None, which would select every table. Return a list of names.")
            stream = self._stream()
            job = Job(stream, self._attempt(context, stream), self.phases(), self.knows_write_mode())
            self._outcome = outcome = Outcome(self.command, stream, job.phases)
            folds = Folds()

            def folded(runner: "Runner") -> Any:
                self._runner = runner
                with folds.following(runner.progress):
                    return self.work(runner, job)

            try:
                return record(outcome, lambda: stream.runner(folds.watch), folded)
            finally:
                self._runner = None
                show(self, outcome, job, context)

    def phases(self) -> frozenset[Phase]:
        return frozenset([Phase(self.phase)] if self.phase else self.all_phases)

    def work(self, runner: "Runner", job: "Job") -> Any:
        return self.logged(runner.run(job), job)

    def logged(self, report: "Report", job: "Job") -> "Report":
        from ..transfer.report import summary

        for table in report["tables"]:
            done = [table["action"]] * (Phase.CREATE in job.phases) + [summary(table)] * (Phase.WRITE in job.phases)
            self.log.info("%s: %s", table["target"], "; ".join(done) or f"{self.phase} done")
        return report

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        from .lineage import lineage_of

        return self._outcome and lineage_of(self._outcome)

    def on_kill(self) -> None:
        if self._runner:
            self._runner.cancel()

    def _attempt(self, context: Context, stream: Stream) -> "Attempt":
        from .attempt import attempt_of

        attempt = attempt_of(self, context, stream)
        return replace(attempt, templated_targets=_templated_targets(self._declared, stream))


def _templated_targets(declared: Stream, rendered: Stream) -> frozenset[str]:
    """The filtered tables whose target has a template in its name. A templated connection id is not part of it."""
    before, after = ([t for t in stream.tables or () if t.where or t.query] for stream in (declared, rendered))
    target = declared.target
    place = target.path if isinstance(target, Files) else f"{target.database} {target.schema}"
    pairs = zip(before, after, strict=False)
    return frozenset(now.name for then, now in pairs if is_template(f"{place} {then.target_name or then.name}"))
