"""Change data capture: copies tables from a snapshot, and then applies the source's log to them.

`entry` opens a stream, and `replication` runs it in passes. Each pass goes through these modules:

1. `source_catalog` reads the source's tables. `tracker` compares them with what `checkpoint` has stored.
2. `evolution` alters the target's tables to follow the source's, or says which statements would.
3. `snapshot` copies the tables that are new, or that the log alone can't keep equal to their sources.
4. `log_consumer` reads the log, and commits whole source transactions along with the position.
5. `recovery` decides how to go on if the target refuses a change.

A batch of changes goes from `applier` to `batch_writer`. That has them converted (`keyed_changes`), completed with the
cascades that the log leaves out (`cascade_replay`), reduced to one row for each key (`net_effect`), and written
(`staging_writer` or `bulk_load_writer`).

A table goes by three names: the source's, the target's, and its *table id*, which is the text "source -> target".
A plain `str` that names a table is a table id, unless it says otherwise.
"""
