"""Change data capture from PostgreSQL, through logical replication and the pgoutput plugin."""
