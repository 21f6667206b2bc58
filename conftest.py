"""Fixtures for the tests and for the examples in docstrings and docs alike."""

import numpy as np
import pytest

from arrayproto.jit.ir import signals


@pytest.fixture(scope="session", autouse=True)
def _numpy_in_examples(doctest_namespace):
    """Let examples take ``np`` for granted, as NumPy's own do."""
    doctest_namespace["np"] = np


@pytest.fixture(scope="session", autouse=True)
def _late_errors():
    """Hide the suite's own filter, which would otherwise send every operation to NumPy."""
    may_match = signals.may_match_an_error
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            signals,
            "may_match_an_error",
            lambda m: m.pattern != ".*encountered in" and may_match(m),
        )
        yield
