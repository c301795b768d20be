"""One folder for each engine, and what they share."""
