import pytest

import primlib as pl
from tests.gpu.emulator import EmulatedDevice


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="use GPU 0 in place of the emulator")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--nvrtc", action="store_true", help="also compile emulated kernels for GPUs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Marks the tests on a GPU engine, and drops those that need an option not given."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "gpu" in item.fixturenames or parameters.get("engine") == "gpu":
            item.add_marker("gpu")

    def is_dropped(item):
        marks = {mark.name for mark in item.iter_markers()}
        needs_hardware = "real_gpu" in marks or {"gpu", "large"} <= marks
        lacks_hardware = needs_hardware and not config.getoption("--real-gpu")
        return lacks_hardware or ("slow" in marks and not config.getoption("--slow"))

    config.hook.pytest_deselected(items=list(filter(is_dropped, items)))
    items[:] = [item for item in items if not is_dropped(item)]


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if not pytestconfig.getoption("--real-gpu"):
            device = EmulatedDevice(checks_nvrtc=pytestconfig.getoption("--nvrtc"))
            patch.setattr("primlib.gpu.open_device", lambda index: device)
        yield pl.Engine("gpu")


@pytest.fixture
def joining_gpu(gpu, pytestconfig, monkeypatch):
    """The engine as under PRIMLIB_GPU_JOIN_BLOCKS=1."""
    if pytestconfig.getoption("--real-gpu"):
        device = type(gpu._target)(gpu.index, joins_blocks=True)
    else:
        device = EmulatedDevice(pytestconfig.getoption("--nvrtc"), joins_blocks=True)
    monkeypatch.setattr("primlib.gpu.open_device", lambda index: device)
    return pl.Engine("gpu")


@pytest.fixture(scope="session", params=[*pl.Engine.isas(), "gpu"])
def engine(request):
    """Each engine in turn. A test that takes it reaches memories only by `write` and `read`."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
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
