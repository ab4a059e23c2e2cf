"""Deconvolutions. Problems look like mb2ic64ih56oc32oh112kh4sh2ph1.

benchdnn-py --deconv --dir=FWD_B,BWD_D mb1ic16ih7oc8oh14kh4sh2ph1
"""

import primlib as pl
from benchdnn_py.drivers.conv import driver_for

DRIVER = driver_for(
    (pl.DeconvolutionForward, pl.DeconvolutionBackwardData, pl.DeconvolutionBackwardWeights)
)
