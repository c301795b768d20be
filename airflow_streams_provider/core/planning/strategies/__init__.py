"""Each strategy puts the work on all tables into steps, from its own closed set."""
