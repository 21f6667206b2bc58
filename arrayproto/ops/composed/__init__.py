"""NumPy's functions, written with other NumPy functions so that they serve every backend.

Importing this package fills `COMPOSED`, and adds to the rules those that gain from kernels.
"""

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
from arrayproto.ops.composed.register import COMPOSED

__all__ = [
    "COMPOSED",
    "algebra",
    "counting",
    "einstein",
    "joining",
    "numpys_own",
    "pointwise",
    "positions",
    "selection",
    "statistics",
    "text",
    "writing",
]
