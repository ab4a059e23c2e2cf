"""Lines for the user, which keep clear of a progress bar."""

import sys

from tqdm import tqdm


def show(line: str) -> None:
    """A line of the results."""
    tqdm.write(line)
    sys.stdout.flush()


def note(text: str) -> None:
    """A remark that is no part of the results."""
    tqdm.write(f"benchdnn-py: {text}", sys.stderr)
