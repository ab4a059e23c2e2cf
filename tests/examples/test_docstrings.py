import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("primlib/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name):
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted
    assert not results.failed


def test_a_star_import_gives_the_ops_and_no_other_library():
    names = {}
    exec("from primlib import *", names)
    assert {"Matmul", "MemoryDesc", "post"} <= names.keys()
    assert not {"typing", "torch"} & names.keys()
