"""Files on a cluster whose hosts have their own networks and disks."""

import socket
import time

import pytest
from runtime.dask.hosts import separate_hosts


@pytest.fixture(scope="module")
def on_hosts(tmp_path_factory):
    with separate_hosts(tmp_path_factory.mktemp("hosts")) as run:
        yield run


def test_the_hosts_are_apart_and_their_links_can_fail(on_hosts):
    @on_hosts
    def _(site):
        name = site.workers[0]
        address = site.address(name)
        assert site.client.run(socket.gethostname)[address] == name
        (site.disk(name) / "mine").touch()
        seen = site.client.run((site.local / "mine").exists)
        assert [at for at in seen if seen[at]] == [address]
        assert not (site.local / "mine").exists()

        site.limit(name, "8mbit")
        start = time.monotonic()
        site.client.run(lambda data: None, bytes(400_000), workers=[address])
        assert time.monotonic() - start > 0.25
        site.limit(name, None)

        port = address.removeprefix("tcp://").split(":")
        site.cut(name)
        with pytest.raises(TimeoutError):
            socket.create_connection(port, 0.2)
        site.restore(name)
        socket.create_connection(port, 5).close()
