"""The profiler. It has no hooks in the library: `probes` wraps what it watches while it is on."""

from arrayproto.frontend.profiling.report import Profile, profile

__all__ = ["Profile", "profile"]
