"""What importing at first use must not change."""

import os

import pytest
from support import run_python

import arrayproto as ap


def test_a_finaliser_at_exit_can_use_a_new_name_of_the_drop_in():
    source = """
        import arrayproto.numpy as np

        class Log:
            def __del__(self):
                print(np.euler_gamma > 0, np.hypot(3, 4))

        log = Log()
        np.ones(3)
    """
    assert run_python(source) == "True 5.0\n"


def test_dir_lists_the_special_names():
    assert {"__all__", "__doc__", "__file__", "__path__", "__version__"} <= set(dir(ap))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_choose_its_parents_gpu():
    if "opencl:0" not in ap.devices():
        pytest.skip("needs an OpenCL device")
    source = """
        import os
        import arrayproto as ap

        ap.wrap([1.0], "opencl")
        if not os.fork():
            ap.wrap([1.0])
            from arrayproto.backends.auto import sites
            print(sites.may_exist(["opencl"]), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(source) == "[]\n"
