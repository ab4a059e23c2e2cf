"""Checks that are written once, and run on every op's table of cases on every engine."""
