"""One seeded run: a scenario meets a fault, is retried as Airflow would, and must end as a clean run does."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cache
from random import Random
from threading import Event

from airflow_streams_provider.core.job import Job
from tests.support.streams import stream

from .relay import Cut
from .rig import settled
from .scenario import TABLES, draw
from .shaping import ShapedTarget, check_against_model
from .worker import CRASHED, DONE, FAILED, REFUSED, Order

SEEDS_A_SCENARIO = 4  # they share its clean run
FAULTS = ["kill", "kill", "stop", "cut", "cut", "lost answer", "crash", "restart", "full disk", "rival", "next try"]
_ON_A_SERVER = {"cut", "lost answer", "crash", "restart"}


@dataclass
class Clean:
    """What a run with no fault did."""

    states: list = field(default_factory=list)  # that a reader may see
    points: list = field(default_factory=list)  # by task
    traffic: list = field(default_factory=list)  # by task and server: its bytes and lasting statements
    endings: list = field(default_factory=list)  # the target after one run, and after two


class Stage:
    """A scenario's source and target, as they are before its run."""

    def __init__(self, rig, scenario, plant=None):
        self.rig, self.scenario, self.log, self._parts = rig, scenario, [], {}
        self._plant = plant
        self.retry_delay = Event()  # outlasts the try with the fault; into SQLite, two CDC runs would oust each other
        self.source, self.target = rig.source(scenario.source), rig.target(scenario.target)
        if scenario.shaping:
            self.target = ShapedTarget(self.target, scenario.shaping)
        self.generation = ""  # which a Clear changes
        self._ends = self.source.address(scenario), self.target.address(scenario)
        self.source.clear(), self.target.clear()
        shutil.rmtree(rig.temporary, ignore_errors=True)
        rig.temporary.mkdir()
        for name in scenario.names:
            self.source.create(name, TABLES[name])
        self.source.put(scenario.old, scenario)
        for run, options in (("neighbour", scenario.neighbour), ("earlier", scenario.earlier)):
            if options:
                with rig.worker() as worker:
                    outcome = worker.run(Order(*self._ends, options, {"run": run}, self._environment()))
                assert outcome.kind == DONE, outcome
        if scenario.new:
            self.source.put(scenario.new, scenario)

    def commit(self, transactions, states=None):
        for statements in transactions:
            self.source.db.run(*statements)
            if states is not None:
                states.append(self.landed_source())

    def landed_source(self):
        """The source's rows, as the target should have them."""
        seen, shaping = self.source.look(self.scenario.names), self.scenario.shaping
        return {name: shaping.landed(name, rows.elements()) for name, rows in seen.items()} if shaping else seen

    def verify(self):
        """As after a write, so what the mode is meant to leave is no difference."""
        verified = stream(*self._ends, **self.scenario.options, verify_after=True)
        verification = verified.runner().verify(Job(verified))
        assert verification["equal"], verification

    def _environment(self, relayed=False):
        """A cursor starts over if the source's port changes, so then every try goes through the relay."""
        return self.rig.environment(relayed or self.scenario.has_cursor)

    def order(self, task, run="run", number=1, relayed=False, stops=()):
        attempt = {"run": run, "task": f"task{task}", "number": number, "generation": self.generation}
        if self.scenario.shaping and self.scenario.options["write_mode"] == "replace_window":
            attempt["backfill"] = True
        work = self.scenario.tasks[task], self._parts.get(run)
        environment = self._environment(relayed)
        return Order(*self._ends, self.scenario.options, attempt, environment, *work, stops, self._plant)

    def note(self, task, outcome, run="run", **how):
        self.log.append((task, run, how, outcome._replace(parts=None)))
        if outcome.parts:
            self._parts[run] = outcome.parts
        return outcome

    def attempt(self, task, **how):
        with self.rig.worker() as worker:
            return self.note(task, worker.run(self.order(task, **how)), **how)

    def finish(self, first=0, run="run", number=1, tries=1):
        """Runs the tasks from this one on, and says whether they all got done."""
        for task in range(first, len(self.scenario.tasks)):
            numbers = range(start := number if task == first else 1, start + tries)
            for tried in numbers:
                if (outcome := self.attempt(task, run=run, number=tried)).kind != FAILED:
                    break
                self.retry_delay.wait(5)
            assert outcome.kind in (DONE, REFUSED), "A try that met no fault failed."
            if outcome.kind == REFUSED:
                return False
        return True

    def check_nothing_is_left(self):
        for end in (self.source, self.target):
            assert not settled(end.sessions), "A connection is left, with its locks."
        assert not list(self.rig.temporary.iterdir()), "A temporary file is left."
        assert not self.target.holdings(), f"{self.target.holdings()} is left in the target."
        if self.scenario.is_cdc:
            needed = ["publication", "slot"] * (self.source.engine == "postgres")
            assert settled(self.source.holdings, needed) == needed
            stream(*self._ends, **self.scenario.options).teardown()
        assert not self.source.holdings(), f"{self.source.holdings()} is left in the source."


@cache
def _clean_run(rig, number):
    scenario, clean = draw(number), Clean()
    stage = Stage(rig, scenario)
    clean.states.append(stage.target.look(scenario.names))
    at_the_start = stage.landed_source() if scenario.is_cdc else None
    stage.commit(scenario.transactions, clean.states)
    for task in range(len(scenario.tasks)):
        for relay in rig.relays.values():
            relay.arm(Cut())
        outcome = stage.attempt(task, relayed=True)
        assert outcome.kind == DONE, outcome
        clean.points.append(outcome.points)
        clean.traffic.append({engine: (relay.bytes, relay.answers) for engine, relay in rig.relays.items()})
    if scenario.is_cdc:
        stage.commit(scenario.later_transactions, clean.states)
        assert stage.finish(run="next")
        assert stage.target.look(scenario.names) == clean.states[-1]
    if scenario.shaping:
        check_against_model(scenario, stage.target, [at_the_start, *clean.states[1:]])
        if not scenario.has_cursor:  # the source has changed rows behind it
            stage.verify()

    def note_ending():
        clean.states.append(stage.target.look(scenario.names))
        clean.endings.append(stage.target.contents())

    note_ending()
    assert clean.states[0] != clean.states[-1], "The scenario changes nothing."
    if not scenario.is_cdc and _can_run_twice(scenario):
        stage.finish(run="rival")
    note_ending()
    stage.check_nothing_is_left()
    return clean


def _can_run_twice(scenario):
    """A second append of the same keys fails on each try."""
    options = scenario.options
    again = scenario.target == "files" or options["schema_policy"] in ("fail_if_exists", "drop_and_recreate")
    return scenario.is_cdc or options["write_mode"] != "append" or again or scenario.has_cursor


class Trial:
    def __init__(self, rig, seed, plant=None):
        self.rig, self.seed, self._plant, self._random = rig, seed, plant, Random(f"fault {seed}")
        self.scenario = draw(seed // SEEDS_A_SCENARIO)
        self._servers = [engine for engine in (self.scenario.source, self.scenario.target) if engine in rig.servers]
        self.fault = self._random.choice([fault for fault in FAULTS if self._servers or fault not in _ON_A_SERVER])
        if self.fault == "full disk" and not rig.disk.is_small:
            self.fault = "kill"
        if self.fault == "rival" and not _can_run_twice(self.scenario):
            self.fault = "next try"
        self.struck = self.disturbed = False  # while the task was at work; so that it did not get done
        self.looks, self._second, self.stage, self._details = 0, None, None, {}

    def __str__(self):
        tries = "".join(f"\n  {entry}" for entry in (self.stage.log if self.stage else ()))
        return f"Seed {self.seed}: {self.fault} {self._details} in {self.scenario}{tries}"

    def run(self):
        try:
            self._clean = _clean_run(self.rig, self.seed // SEEDS_A_SCENARIO)
            self.stage = Stage(self.rig, self.scenario, self._plant)
            with ThreadPoolExecutor(1) as self._pool:
                self._run(self.stage)
        except BaseException as error:
            error.add_note(f"{self}\nTo run it again: STREAMS_SEEDS={self.seed} pytest tests/soak")
            self.rig.dismiss_workers()
            raise
        finally:
            self._mend()
        return self

    def _mend(self):
        self.rig.target(self.scenario.target).disk.free()
        for relay in self.rig.relays.values():
            relay.clear()

    def _run(self, stage):
        stage.commit(self.scenario.transactions)
        (task,) = self._random.choices(range(len(self._clean.points)), self._clean.points)
        for before in range(task):
            assert stage.attempt(before).kind == DONE
        outcome = self._attempt_with_fault(task)
        self.disturbed = outcome.kind != DONE
        stage.target.disk.free()
        if self.fault == "full disk":
            self.rig.revive()
        assert outcome.kind != CRASHED, outcome.message
        if self._second:
            ending = self._finish_beside_the_second_writer(task, outcome)
        else:
            assert outcome.kind != REFUSED, f"Airflow would not retry this: {outcome.message}"
            self._look(at_rest=False)
            stage.commit(self.scenario.later_transactions)
            assert stage.finish(task + (outcome.kind == DONE), number=1 + self.disturbed), "The retry was refused."
            ending = self._clean.endings[:1]
        if self.scenario.is_cdc and (self._second or not self.disturbed):
            stage.commit(self.scenario.later_transactions if self._second else ())
            assert stage.finish(run="next")
        assert stage.target.contents() in ending, f"It differs from a clean run. {self._difference(ending[-1])}"
        self._mend()
        if self.scenario.shaping and not self._second:
            self._clear(stage)
        stage.check_nothing_is_left()

    def _clear(self, stage):
        """The tasks are cleared. Whether they then run or are refused, the target must stay as it is."""
        before = stage.target.contents()
        stage.generation = "cleared"
        stage.finish(number=9)
        assert stage.target.contents() == before, f"A Clear changed the target. {self._difference(before)}"

    def _difference(self, expected):
        found = self.stage.target.contents()
        names = sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name))
        return " ".join(f"{name}: {found.get(name)!r:.900}, not {expected.get(name)!r:.900}." for name in names[:2])

    def _attempt_with_fault(self, task):
        random, points = self._random, self._clean.points[task]
        # The early points only read catalogs.
        point, looks = int(random.triangular(0, points, points)), {random.randrange(points) for _ in range(3)}
        self._details = {"task": task, "point": point, "of": points}
        relay = self._arm_relay(task) if self.fault in ("cut", "lost answer") else None
        looks = {look for look in looks if relay or look < point} | {point}

        def at_stop(reached, resume):
            self._look(at_rest=True)
            if reached == point and not relay:
                self.struck = True
                if self.fault == "restart" or random.random() < 0.5:  # in the midst of the next call
                    resume()
                    time.sleep(random.expovariate(1000))
                self._strike(worker, task)

        with self.rig.worker() as worker:
            outcome = worker.run(self.stage.order(task, relayed=bool(relay), stops=looks), at_stop)
        self.struck |= bool(relay and relay.has_cut)
        if relay:
            relay.arm(Cut())  # for a retry that goes through it
        is_superseded = self.fault == "next try"  # Airflow takes no result from such a try
        return self.stage.note(task, outcome._replace(parts=None) if is_superseded else outcome, fault=self.fault)

    def _arm_relay(self, task):
        random, engine = self._random, self._random.choice(self._servers)
        size, answers = self._clean.traffic[task][engine]
        by_answer = self.fault == "lost answer" and answers
        place = {"answer": random.randrange(answers)} if by_answer else {"byte": random.randrange(size)}
        self._details[engine] = Cut(**place, everything=random.random() < 0.5, lingers=random.random() < 0.4)
        for name, relay in self.rig.relays.items():
            relay.arm(self._details.get(name, Cut()))
        return self.rig.relays[engine]

    def _strike(self, worker, task):
        match self.fault:
            case "kill" | "stop":
                worker.signal(signal.SIGKILL if self.fault == "kill" else signal.SIGINT)
            case "crash" | "restart":
                self._details["server"] = self._random.choice(self._servers)
                self.rig.restart(self._details["server"], crash=self.fault == "crash")
            case "full disk":
                self.stage.target.disk.fill(leaving=self._random.choice([0, 0, 2**13]))
            case "rival":
                self._second = self._pool.submit(self.stage.finish, run="rival", tries=3)
            case "next try":
                self._second = self._pool.submit(self.stage.finish, task, number=2, tries=3)
        if self._second:
            wait([self._second], timeout=self._random.choice([0.05, 0.3, 1]))

    def _finish_beside_the_second_writer(self, task, outcome):
        """Returns the endings that are right."""
        self.stage.retry_delay.set()
        if self.fault == "next try":
            assert self._second.result(), "The next try was refused."
            return self._clean.endings[:1]
        is_done = outcome.kind == DONE
        if outcome.kind == FAILED:
            wait([self._second])
        finished = outcome.kind != REFUSED and self.stage.finish(task + is_done, number=2 - is_done, tries=3)
        both = [finished, self._second.result()]
        assert any(both), "Both runs were refused."
        return self._clean.endings[1:] if all(both) else self._clean.endings[:1]

    def _look(self, at_rest):
        """A reader sees all tables as they were at one commit; in a lake, each table as it was at some commit.

        Unless all is at rest, a commit may land as it reads.
        """
        target, scenario = self.stage.target, self.scenario
        seen = target.look(scenario.names)
        self.looks += bool(seen)
        if target.is_publishing():
            for name, rows in seen.items():
                assert all(any(row in state[name] for state in self._clean.states) for row in rows)
            return
        seen = {name: rows for name, rows in seen.items() if rows or name not in scenario.may_be_empty}
        together = [{name: rows} for name, rows in seen.items()] if target.commits_each_table_alone else [seen]
        if not all(map(self._is_one_commit, together)):
            sizes = {name: rows.total() for name, rows in seen.items()}
            assert not at_rest, f"A reader saw a half-written target: {sizes}"
            self._look(at_rest=True)

    def _is_one_commit(self, seen):
        return any(all(state[name] == rows for name, rows in seen.items()) for state in self._clean.states)
