"""What users can pickle or save, as one table that both writes the fixtures and checks them.

A sample is a function that builds an object, and one that uses it. Using what a release has stored
must give the same as using what is built today. So add rows, but do not change those that are here.
"""

from released.samples.arrays import ARRAYS, Angles
from released.samples.checkpoints import CHECKPOINTS
from released.samples.errors import ERRORS
from released.samples.learning import LEARNING, Scaled, slower
from released.samples.others import OTHERS

# Stored pickles look for `Angles`, `Scaled` and `slower` in this module.
__all__ = ["CHECKPOINTS", "SAMPLES", "Angles", "Scaled", "slower"]

SAMPLES = ARRAYS | ERRORS | LEARNING | OTHERS
