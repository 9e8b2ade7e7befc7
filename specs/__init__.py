"""Plain values and pure functions, shared by the Pulumi program, the launcher and the jobs."""
