"""Examples in docstrings take ``np`` for granted, as NumPy's own do."""

import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def _numpy_in_examples(doctest_namespace):
    doctest_namespace["np"] = np
