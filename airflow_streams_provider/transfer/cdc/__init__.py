"""Change data capture: snapshots, the log, and the one applier."""
