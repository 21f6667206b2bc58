import pytest

from arrayproto.common import compiled


@pytest.fixture(autouse=True)
def _needs_the_core():
    if not compiled.IS_ON:
        pytest.skip("loops are compiled only with the compiled core")
