"""Tells whether a position belongs to the log that a server has now. A promoted standby reuses later positions."""

from dataclasses import dataclass
from typing import Self

from ...changes import LogError, Position
from .pgoutput import position_at
from .replication import Replication


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


@dataclass(frozen=True)
class Timeline:
    number: int
    start: int
    end: int  # where the next one forked off, or where the log stands now


@dataclass(frozen=True)
class History:
    system: str
    timelines: tuple[Timeline, ...]  # oldest first

    @classmethod
    def read(cls, replication: Replication) -> Self:
        system, current, now, _ = replication.rows("IDENTIFY_SYSTEM")[0]
        timelines = []
        start = 0
        if int(current) > 1:
            content = replication.rows(f"TIMELINE_HISTORY {current}")[0][1]
            text = content if isinstance(content, str) else content.decode(errors="replace")  # bytea before 14
            for words in map(str.split, text.splitlines()):
                if words and not words[0].startswith("#"):
                    timelines.append(Timeline(int(words[0]), start, parse_lsn(words[1])))
                    start = timelines[-1].end
        return cls(system, (*timelines, Timeline(int(current), start, parse_lsn(now))))

    @property
    def proof(self) -> str:
        """What a position that is read now is stored with, so that `check` can tell its server and its timeline."""
        return self._proof(self.timelines[-1])

    def _proof(self, timeline: Timeline) -> str:
        # Two standbys that are both promoted take the same number, so the fork is part of a timeline's name.
        return f"{self.system} {timeline.number} {timeline.start}"

    def _timeline_of(self, checkpoint: Position, slot_lsn: int | None) -> Timeline | None:
        if checkpoint.proof == self.system:
            # Release 0.2.0 stored no timeline. It is that of the slot, which was told of each checkpoint.
            known = min(slot_lsn or checkpoint.rank, checkpoint.rank)
            return next((timeline for timeline in self.timelines if known <= timeline.end), None)
        return next((timeline for timeline in self.timelines if self._proof(timeline) == checkpoint.proof), None)

    def check(self, checkpoint: Position, slot_lsn: int | None) -> None:
        """Raises unless everything up to the checkpoint is in this server's log."""
        timeline = self._timeline_of(checkpoint, slot_lsn)
        if timeline is None or (timeline is self.timelines[-1] and checkpoint.rank > timeline.end):
            raise LogError("The source is not the server that the stream has followed, or was restored.")
        if checkpoint.rank > timeline.end:
            raise LogError(
                f"The source was promoted or restored at {position_at(timeline.end, '').text}, before the stream's "
                f"checkpoint {checkpoint.text}, so the target may hold changes that the source has lost."
            )
