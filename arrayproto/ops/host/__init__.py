"""NumPy's own functions in main memory, on pieces and on all cores. This registers them."""

from arrayproto.ops.host import fourier, histograms, lines, scatters, selections, sorting
