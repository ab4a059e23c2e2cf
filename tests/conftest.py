import pytest

import primlib as pl


@pytest.fixture(scope="session", params=pl.Engine.isas())
def engine(request):
    """Each engine in turn. A test that takes it reaches memories only by `write` and `read`."""
    return pl.Engine("cpu", isa=request.param)


@pytest.fixture(scope="session", params=pl.Engine.isas())
def cpu_engine(request):
    """Each instruction set in turn, for tests of what only the host has."""
    return pl.Engine("cpu", isa=request.param)


@pytest.fixture(scope="session")
def cpu():
    """The default engine, for tests that no kernel bears on."""
    return pl.Engine("cpu")


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = pl.get_num_threads()
    yield pl.set_num_threads
    pl.set_num_threads(before)
