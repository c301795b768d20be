"""What the tests of shaped CDC streams share."""

import hmac
import os

from tests.cdc.replica import Replica
from tests.support.databases import ANALYTIC

SOAK = bool(os.environ.get("STREAMS_SOAK"))
KEY = "a long and random key for the tests of CDC"


def cases(usual, more=()):
    """The soak runs `more` too."""
    return [*usual, *(more if SOAK else ())]


OTHER_ROUTES = [("postgres", "postgres"), ("postgres", "sqlite"), ("mariadb", "mariadb"), ("mariadb", "sqlite")]
ANALYTIC_ROUTES = [(source, target) for source in ("postgres", "mariadb") for target in ANALYTIC]


def hashed(value, key=KEY):
    return None if value is None else hmac.new(key.encode(), str(value).encode(), "sha256").hexdigest()


class ShapedReplica(Replica):
    """Its stream evolves, and has a key for masks."""

    def __init__(self, source, target, **options):
        super().__init__(source, target)
        self.options |= {"name": source.name, "schema_policy": "evolve", **options}

    def key(self, password=KEY):
        return self.source.register(conn_type="generic", password=password)

    def stream(self, **options):
        options = self.options | options
        tables = options.get("tables") or ()
        if options.get("mask") or any(getattr(table, "mask", None) for table in tables):
            options.setdefault("mask_key", self.key())
        return super().stream(**options)

    def applies(self, *statements, **options):
        """Runs the stream, which must copy nothing. Returns the numbers of inserts, updates and deletes."""
        report = self.run(*statements, **options)
        assert not [text for text in report["warnings"] if "copy" in text], report["warnings"]
        assert not any(table["rows_read"] for table in report["tables"])
        return tuple(sum(table[name] for table in report["tables"]) for name in ("inserts", "updates", "deletes"))

    def copies(self, *statements, **options):
        """Runs the stream, which must copy a table."""
        report = self.run(*statements, **options)
        assert any(table["rows_read"] for table in report["tables"])
        return report
