"""The profiler, which listens to the events of `common.hooks`."""

from arrayproto.frontend.profiling.report import Profile, profile

__all__ = ["Profile", "profile"]
