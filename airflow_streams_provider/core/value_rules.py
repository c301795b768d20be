"""What happens to the values of one column on their way to the target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ValueRules:
    """By default a value arrives exactly as it is, or the write fails."""

    nulls_zero_dates: bool = False  # MySQL's 0000-00-00 arrives as NULL
    replaces_nul: bool = False  # U+0000 arrives as U+FFFD, in a column of text that can't hold it
