"""A rule that SeaTunnel's jobs rely on, and that `Stream` itself does not offer."""

from .spec import Table


class UpsertIfKeyed(Table):
    """A table for which `upsert` becomes `append`, with a warning, if it turns out to have no key."""
