"""A scheduler and workers on separate hosts, each with its own name, network and disk.

The hosts are namespaces, inside an outer one that holds the bridge between them and the client. So
the machine's own network is never touched, and all of them end with the outer one's first process.
"""

import os
import pickle
import select
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

_APART = "unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc".split()
_SCHEDULER = "tcp://10.0.0.2:8786"
_PATIENCE_SECONDS = 120


@cache
def why_not():
    """Return why this machine cannot make hosts, or None if it can."""
    trial = (
        "ip link add name hub type bridge && ip link add name one type veth peer name two && "
        "tc qdisc add dev one root tbf rate 1mbit burst 64kb latency 1s && nsenter --version && "
        "unshare --net --mount --uts mount -t tmpfs disk /tmp"
    )
    try:
        done = subprocess.run([*_APART, "sh", "-c", trial], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return done.stderr.strip() if done.returncode else None


@contextmanager
def separate_hosts(folder, workers=2, env=None):
    """Yield `run`, where ``run(function, *args)`` returns ``function(site, *args)``.

    The function runs in the client's process, and is given the `Site`. `env` is for every host.
    """
    if why_not():
        pytest.skip(f"needs namespaces and iproute2: {why_not()}")
    cloudpickle = import_module("cloudpickle")
    roots = [str(Path(__file__).parents[up]) for up in (3, 2)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(roots)} | (env or {})
    command = [*_APART, sys.executable, __file__, str(folder), str(workers)]
    inside = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)

    def run(function, *args):
        module = sys.modules[function.__module__]
        cloudpickle.register_pickle_by_value(module)
        try:
            inside.stdin.write(cloudpickle.dumps((function, args)))
        finally:
            cloudpickle.unregister_pickle_by_value(module)
        inside.stdin.flush()
        if not select.select([inside.stdout], [], [], _PATIENCE_SECONDS)[0]:
            inside.kill()
            pytest.fail(f"{function.__name__} hangs; the hosts' logs are in {folder}")
        result, failure = pickle.load(inside.stdout)
        if failure:
            pytest.fail(failure, pytrace=False)
        return result

    with suppress(BrokenPipeError), inside:
        try:
            yield run
        finally:
            inside.kill()


def _shell(line):
    subprocess.run(line, shell=True, check=True)


class Site:
    """The hosts, as the client sees them. A worker is known by its name, such as "host3".

    Attributes
    ----------
    client : distributed.Client
        It is not the default client.
    workers : list of str
        The names of the living workers.
    shared, local : Path
        A folder that all hosts share, and one where each has a disk of its own.
    """

    def __init__(self, folder, workers):
        self._folder, self._hosts, self.workers = folder, {}, []
        self.shared, self.local = folder / "shared", folder / "local"
        self.shared.mkdir()
        self.local.mkdir()
        _shell(
            "ip link set lo up && ip link add name hub type bridge && "
            "ip link set hub address 02:00:00:00:00:01 up && ip addr add 10.0.0.1/24 dev hub"
        )
        self._boot("dask_scheduler", "--port=8786")
        for _ in range(workers):
            self.start(wait=False)
        connect = import_module("distributed").Client
        self.client = connect(_SCHEDULER, timeout=_PATIENCE_SECONDS, set_as_default=False)
        self.client.wait_for_workers(workers, _PATIENCE_SECONDS)

    def _boot(self, program, *options, env=None):
        number = len(self._hosts) + 2
        name, address = f"host{number}", f"10.0.0.{number}"
        # The host says when its namespaces exist, and then waits for its link.
        script = f'hostname {name} && mount -t tmpfs disk "$0" && echo && read _ && exec "$@" >&2'
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script, self.local]
        command += [sys.executable, "-m", f"distributed.cli.{program}", *options]
        command += [f"--host={address}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (self._folder / f"{name}.log").open("w") as log:
            host = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}), **pipes)
        self._hosts[name] = host
        assert host.stdout.readline(), f"{name} did not start"
        _shell(f"ip link add name {name} type veth peer name eth0 netns {host.pid}")
        _shell(f"ip link set {name} master hub up")
        self.shell(name, f"ip addr add {address}/24 dev eth0")
        self.shell(name, "ip link set lo up && ip link set eth0 up")
        host.stdin.write(b"\n")
        host.stdin.flush()
        return name

    def start(self, env=None, wait=True):
        """Start a worker with one thread on a new host, and return its name."""
        name = f"host{len(self._hosts) + 2}"
        options = "--nthreads=1", "--no-nanny", f"--name={name}", "--worker-port=9000"
        scratch = f"--local-directory={self._folder / name}"
        self.workers.append(self._boot("dask_worker", _SCHEDULER, *options, scratch, env=env))
        while wait and self.address(name) not in self.client.nthreads():
            with suppress(subprocess.TimeoutExpired):
                raise AssertionError(f"{name} has ended with {self._hosts[name].wait(0.05)}")
        return name

    def address(self, name):
        """Return the address by which Dask knows a worker."""
        return f"tcp://10.0.0.{name.removeprefix('host')}:9000"

    def disk(self, name):
        """Return the path by which the client can reach what a host has in `local`."""
        return Path(f"/proc/{self._hosts[name].pid}/root{self.local}")

    def shell(self, name, line):
        """Run a command on a host."""
        enter = ["nsenter", f"--target={self._hosts[name].pid}", "--net", "--mount", "--uts"]
        subprocess.run([*enter, "sh", "-c", line], check=True)

    def kill(self, name):
        """End a worker with SIGKILL. Its disk is lost with it."""
        self.workers.remove(name)
        self._hosts[name].kill()
        self._hosts[name].wait()

    def cut(self, name):
        """Drop all that a host sends or is sent, without telling either end."""
        _shell(f"ip link set {name} nomaster")

    def restore(self, name):
        """Undo `cut`."""
        _shell(f"ip link set {name} master hub")

    def limit(self, name, rate):
        """Limit a host's link in both directions to a rate such as "8mbit", or with None, don't."""
        queue = "pfifo" if rate is None else f"tbf rate {rate} burst 64kb latency 1s"
        _shell(f"tc qdisc replace dev {name} root {queue}")
        self.shell(name, f"tc qdisc replace dev eth0 root {queue}")


def _serve(folder, workers):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a test prints must not get among the replies.
    site = Site(Path(folder), int(workers))
    while sys.stdin.buffer.peek(1):
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = pickle.dumps((function(site, *args), None))
        except BaseException:  # pytest's own failures are no Exception.
            reply = pickle.dumps((None, traceback.format_exc()))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    try:
        _serve(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # The kernel then ends every host, with no waiting for a polite Dask.
