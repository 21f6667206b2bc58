"""NumPy's functions in terms of the graph. Importing this package fills `RULES`."""

from arrayproto.functions import composites, elementwise, makers, products, reductions, shapes
from arrayproto.functions.rules import RULES

__all__ = ["RULES", "composites", "elementwise", "makers", "products", "reductions", "shapes"]
