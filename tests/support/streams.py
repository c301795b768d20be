from airflow_streams_provider import Stream

KEEP = {"schema_policy": "create_missing_only"}
REFRESH = {**KEEP, "write_mode": "truncate_and_load"}
UPSERT = {**KEEP, "write_mode": "upsert"}
RECREATE = {"schema_policy": "drop_and_recreate"}


def stream(source, target, **options):
    """Each end is a test database, or anything that `Stream` takes."""
    return Stream(source=getattr(source, "id", source), target=getattr(target, "id", target), **options)


def run(source, target, **options):
    return stream(source, target, **options).run()


def counts(report, *names):
    (table,) = report["tables"]
    return tuple(table[f"rows_{name}"] for name in names)


def warnings(report):
    return "\n".join(report["warnings"])
