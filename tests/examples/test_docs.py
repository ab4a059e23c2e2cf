"""The manual's examples run, and what is drawn from the library is current."""

import re
import runpy
from pathlib import Path

import pytest

import primlib as pl
from docs.tools import layout_picture, spec_tables

ROOT = Path(__file__).parents[2]
OPTIONAL = ("torch", "scipy", "threadpoolctl", "dask", "distributed")
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROGRAMS = {
    str(page.relative_to(ROOT)): "".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := BLOCK.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.usefixtures("gpu", "set_threads")
@pytest.mark.parametrize("page", PROGRAMS)
def test_a_page_s_blocks_run_as_one_program(page, tmp_path, monkeypatch):
    for name in set(re.findall(r"^(?:import|from) (\w+)", PROGRAMS[page], re.MULTILINE)):
        if name in OPTIONAL:
            pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(PROGRAMS[page], encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("name", pl.ops.all_ops())
def test_each_op_has_a_page_with_an_example_and_its_tables(name):
    op = getattr(pl, name)
    page = spec_tables.page_of(op)
    assert f"docs/{page}" in PROGRAMS
    tables = spec_tables.tables_for(page).partition(f"### {name}\n")[2]
    assert all(f"`{field}`" in tables for field in op.parameters)
    assert all(f"`{arg.name}`" in tables for arg in op.roles)


def test_the_picture_of_layouts_is_what_the_library_does():
    assert (ROOT / "docs/images/layouts.svg").read_text() == layout_picture.picture()
