import os, pytest, sys
import primlib as pl
from emulator import EmulatedDevice
@pytest.fixture(scope="session")
def gpu():
    if not os.environ.get("REAL"):
        d = EmulatedDevice()
        pl.gpu.open_device = lambda index: d
    return pl.Engine("gpu")
