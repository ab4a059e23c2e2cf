"""Remarks that are no part of the results."""

import sys


def note(text: str) -> None:
    print(f"benchdnn-py: {text}", file=sys.stderr)
