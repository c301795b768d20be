"""Options, schemas and the plan. Pure: no I/O and no driver."""
