"""NumPy's functions, written with other NumPy functions. Importing this package registers them."""

from arrayproto.ops.composed import (
    algebra,
    counting,
    einstein,
    joining,
    numpys_own,
    pointwise,
    positions,
    selection,
    statistics,
    text,
    writing,
)
