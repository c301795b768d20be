"""The planner: a pure function from a task, its tables and the target's state to a plan."""
