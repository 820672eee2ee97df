"""Tasks for coding agents, and their grader. See docs/skills.md."""
