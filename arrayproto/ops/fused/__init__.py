"""NumPy's functions in terms of the graph. Importing this package registers them."""

from arrayproto.ops.fused import (
    composites,
    elementwise,
    gathers,
    makers,
    products,
    reductions,
    repeats,
    scans,
    scatters,
    searching,
    shapes,
)
