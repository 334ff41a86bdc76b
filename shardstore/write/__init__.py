"""A build is plan, then independent tasks, then commit. Every executor writes the same bytes."""
