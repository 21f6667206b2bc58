"""The parts of `MixedPrecisionArray`."""
