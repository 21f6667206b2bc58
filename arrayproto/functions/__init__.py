"""NumPy's functions in terms of the graph. Importing this package fills `RULES`."""

from arrayproto.functions import composites, creation, elementwise, products, reductions, shapes
from arrayproto.functions.rules import RULES

__all__ = ["RULES", "composites", "creation", "elementwise", "products", "reductions", "shapes"]
