"""The schema policies."""

from enum import StrEnum


class SchemaPolicy(StrEnum):
    """What happens to the target's tables."""

    FAIL_IF_EXISTS = "fail_if_exists"
    VALIDATE_EXISTING = "validate_existing"
    CREATE_MISSING_ONLY = "create_missing_only"
    DROP_AND_RECREATE = "drop_and_recreate"
    EVOLVE = "evolve"
    IGNORE = "ignore"
