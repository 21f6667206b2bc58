"""What backends outside main memory share of their libraries. Importing this fills `COMPOSED`."""

from arrayproto.library import algebra, counting, pointwise, selection, statistics, writing
from arrayproto.library.register import COMPOSED

__all__ = ["COMPOSED", "algebra", "counting", "pointwise", "selection", "statistics", "writing"]
