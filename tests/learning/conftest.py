"""The clusters that parallel training runs on."""

from on_dask.conftest import client, expendable_client

__all__ = ["client", "expendable_client"]
