"""Which workers a cluster has, and whether they can run our tasks."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from arrayproto.common.errors import BackendUnavailableError

if TYPE_CHECKING:
    from distributed import Client

PATIENCE_SECONDS = 5


def _version_probe() -> Callable[[], str | None]:
    """Return a function that gives the library's version. It travels whole, being a local one."""

    def version() -> str | None:
        try:
            return str(__import__("arrayproto").__version__)
        except (ImportError, AttributeError):
            return None

    return version


class Workers:
    """The workers of a client. Each is asked once for its version of the library."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._checked: set[str] = set()

    def check_connection(self) -> None:
        """Raise an error unless the client is running."""
        if self._client.status != "running":
            raise BackendUnavailableError(
                f"the Dask client of this array is {self._client.status}, so its data is out of "
                "reach; connect again, and wrap the data again"
            )

    def check_packages(self) -> None:
        """Raise an error if the cluster is unfit. Once it has been found fit, this asks nobody."""
        self.check_connection() if self._checked else self.present()

    def present(self) -> dict[str, int]:
        """Return the threads of each worker, waiting a little for a first one."""
        self.check_connection()
        if not (workers := self._client.nthreads()):
            try:
                self._client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
            except TimeoutError:
                complaint = "the Dask cluster has no workers; start some"
                raise BackendUnavailableError(complaint) from None
        workers = dict(workers or self._client.nthreads())
        if new := sorted(workers.keys() - self._checked):
            self._check_versions(new)
        return workers

    def _check_versions(self, workers: list[str]) -> None:
        probe = _version_probe()
        # A worker that has just died cannot answer, and Dask will soon drop it.
        found = self._client.run(probe, workers=workers, on_error="ignore")
        versions = {f"worker {address}": version for address, version in found.items()}
        if not self._checked:  # The scheduler unpickles each graph.
            versions["scheduler"] = self._client.run_on_scheduler(probe)
        ours = probe()
        for name, version in versions.items():
            if version != ours:
                has = "cannot import arrayproto" if version is None else f"has arrayproto {version}"
                raise BackendUnavailableError(
                    f"the Dask {name} {has}, and this process has {ours}; install "
                    f"'arrayproto[distributed]=={ours}' on its host, and start it again"
                )
        self._checked.update(found)
