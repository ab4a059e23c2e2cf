"""Random problems, fuzzing and hostile conditions. See docs/testing.md."""
