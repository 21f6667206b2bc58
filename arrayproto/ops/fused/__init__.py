"""NumPy's functions in terms of the graph. Importing this package fills `RULES`."""

from arrayproto.core.registry import RULES
from arrayproto.ops.fused import composites, elementwise, makers, products, reductions, shapes

__all__ = ["RULES", "composites", "elementwise", "makers", "products", "reductions", "shapes"]
