"""Random well-typed programs, run on each target against the interpreter. See docs/testing.md."""
