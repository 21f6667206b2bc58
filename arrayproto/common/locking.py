"""The library's one lock."""

import os
import threading

# Held while any graph is extended or evaluated, and while a GPU's driver is called.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )
