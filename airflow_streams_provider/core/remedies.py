"""What a user can do about a problem.

A remedy says which options it involves, so that `advice.py` can leave out those that don't fit the stream.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final


@dataclass(frozen=True)
class Remedy:
    action: str  # an imperative with no capital and no full stop, such as "use evolve"
    # The options of `Stream` or `Table` that it sets. It is left out if they are set already, or would be refused.
    sets: Mapping[str, object] = field(default_factory=dict, compare=False)
    # An option whose value the user chooses, such as "where". It is left out if the stream can't have that option.
    uses: str | None = None
    mode: str | None = None  # "load" or "cdc", if it works only in that kind of stream


RemedyFilter = Callable[[Remedy], bool]


def any_remedy(remedy: Remedy) -> bool:
    return True


def use_mode(mode: str, purpose: str = "") -> Remedy:
    return Remedy(f"use {mode} {purpose}".strip(), {"write_mode": mode})


def use_policy(policy: str, purpose: str = "") -> Remedy:
    return Remedy(f"use {policy} {purpose}".strip(), {"schema_policy": policy})


def as_remedies(given: Iterable[Remedy | str]) -> tuple[Remedy, ...]:
    """A plain string is a remedy that involves no option."""
    return tuple(Remedy(remedy) if isinstance(remedy, str) else remedy for remedy in given)


def with_remedies(problem: str, remedies: Iterable[Remedy]) -> str:
    """The problem, and then one sentence that offers the remedies as alternatives."""
    actions = [remedy.action for remedy in remedies]
    if not actions:
        return problem
    if len(actions) > 1:
        actions[-1] = f"or {actions[-1]}"
    sentence = ", ".join(actions)
    full_stop = "" if sentence.endswith(";") else "."  # a statement to paste keeps its own ending
    return f"{problem} {sentence[0].upper()}{sentence[1:]}{full_stop}"


LEAVE_COLUMN_OUT: Final = Remedy("leave it out with columns", uses="columns")
RENAME_COLUMN: Final = Remedy("give the column another name with Table(..., rename=)", uses="rename")
SET_TARGET_NAME: Final = Remedy("choose another target_name", uses="target_name")
SET_CASCADE: Final = Remedy("set cascade=True", {"cascade": True})
SET_ATOMIC_OFF: Final = Remedy("set atomic=False", {"atomic": False})
SET_FOREIGN_KEYS_OFF: Final = Remedy("set foreign_keys=False", {"foreign_keys": False})
USE_EVOLVE: Final = use_policy("evolve")
# Correcting the source does not change what its log holds, so CDC must copy the table again.
FOR_A_BAD_VALUE: Final = (
    Remedy("correct the value", mode="load"),
    Remedy("correct the value and use full_refresh", mode="cdc"),
    Remedy("leave the row out with where", uses="where"),
)
FOR_A_BAD_ROW: Final = (
    Remedy("correct the row", mode="load"),
    Remedy("correct the row and use full_refresh", mode="cdc"),
    Remedy("leave it out with where", uses="where"),
)
