"""NumPy's functions in terms of the graph. Importing this package registers them."""

from arrayproto.ops.fused import (
    composites,
    elementwise,
    histograms,
    makers,
    products,
    reductions,
    shapes,
)
