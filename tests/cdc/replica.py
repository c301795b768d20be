from tests.support.equality import assert_same
from tests.support.streams import stream

ITEMS = "CREATE TABLE items (id integer PRIMARY KEY, name varchar(40), amount decimal(8, 2))"


class Replica:
    """A source, a target, and the CDC stream between them."""

    def __init__(self, source, target):
        self.source, self.target = source, target
        self.options = {"mode": "cdc", "name": target.name, "schema_policy": "create_missing_only"}

    def stream(self, **options):
        options = {"source": self.source, "target": self.target, **self.options, **options}
        return stream(options.pop("source"), options.pop("target"), **options)

    def run(self, *statements, **options):
        """Run the statements on the source, and then the stream."""
        self.source.run(*statements)
        return self.stream(**options).run()

    def start(self, **options):
        self.options |= options
        return self.run(ITEMS, "INSERT INTO items VALUES (1, 'one', 1.5), (2, 'two', NULL), (3, NULL, 3)")

    def follows(self, *statements, **options):
        report = self.run(*statements, **options)
        assert_same(self.source, self.target)
        return report

    def slots(self):
        return self.source.rows("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")

    def publications(self):
        return self.source.rows("SELECT pubname FROM pg_publication")


def totals(report):
    return tuple(
        sum(table[name] for table in report["tables"]) for name in ("rows_read", "inserts", "updates", "deletes")
    )
