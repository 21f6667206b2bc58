"""The clusters that parallel training runs on."""

from runtime.dask.conftest import client, expendable_client

__all__ = ["client", "expendable_client"]
