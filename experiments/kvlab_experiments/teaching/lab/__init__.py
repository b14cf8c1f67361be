"""The programming lab: a starter file, and the checks that a student's block manager must pass."""
