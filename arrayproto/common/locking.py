"""The library's one lock."""

import os
import threading


def hold_across_fork(lock: "threading.RLock") -> None:
    """Have `fork` wait for a lock, so that no child inherits it held. The latest is taken first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


# Held while any graph is extended or evaluated, and while a GPU's driver is called.
LOCK = threading.RLock()
hold_across_fork(LOCK)
