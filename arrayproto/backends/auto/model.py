"""The cost model: where a piece of work should run.

A device is charged for running the work, for bringing its inputs, for sending its results back, and
for compiling. Against that it is credited with what it would have saved on the same arrays so far.
So data moves once staying has cost about half of what moving does, which is never far from the
best that hindsight could do.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from arrayproto.backends.auto import sites
from arrayproto.backends.auto.buffer import Account, MovableBuffer
from arrayproto.backends.auto.sites import Site
from arrayproto.common import limits
from arrayproto.jit.ir.ops import DType

_CREDIT_WEIGHT = 2  # work that has been repeated is likely to be repeated again
_NEARLY_AS_QUICK = 1.5

# Rough seconds for a unit of each kind of work on the CPU, before anything has been measured.
_NOMINAL = {"sweep": 5e-11, "arithmetic": 3e-11, "product": 2e-11, "solve": 1e-11}
_NOMINAL_OTHERWISE = 5e-9

# A kind of work from `calibration`, its amount and its dtype. Those of one stage overlap in time.
Demand = tuple[str, float, DType]


class Work:
    """What some steps or a library call ask of a device, whichever arrays they are given.

    Attributes
    ----------
    size : int
        The elements of the largest loop.
    stages : sequence
        The demands of each launch.
    kind : str
        That of its first demand, by which the time spent on such work is counted.
    runs_on : callable
        Tells whether a site has all that the work needs.
    savings : dict
        By site, the seconds lost so far for want of the compiled code there.
    host_seconds : float or None
        What the CPU has been seen to take.
    """

    def __init__(
        self,
        code: Hashable,
        size: int,
        stages: Sequence[Sequence[Demand]],
        result_bytes: int,
        runs_on: Callable[[Site], bool],
    ) -> None:
        self.size, self.stages, self.result_bytes = size, stages, result_bytes
        self.kind = stages[0][0][0]
        self.runs_on, self.savings = runs_on, _savings(code)
        self.host_seconds: float | None = None
        self.nominal_seconds = sum(
            max(amount * _NOMINAL.get(kind, _NOMINAL_OTHERWISE) for kind, amount, _ in stage)
            for stage in stages
        )
        self._seconds: dict[Site, float] = {}

    def seconds(self, site: Site) -> float:
        """Return the time to run, with the data in place."""
        if self.host_seconds is not None and site is sites.host():
            return self.host_seconds
        if site not in self._seconds:
            each = (max(site.seconds(*demand) for demand in stage) for stage in self.stages)
            self._seconds[site] = sum(each)
        return self._seconds[site]


@lru_cache(maxsize=4096)
def _savings(code: Hashable) -> dict[Site, float]:
    return {}


class Operands(NamedTuple):
    """The buffers that some work uses, those among them that it writes, and other input."""

    buffers: Sequence[MovableBuffer]
    targets: Sequence[MovableBuffer] = ()
    plain_bytes: int = 0


class Estimate(NamedTuple):
    """The seconds that a device is charged and credited with."""

    site: Site
    run: float
    transfers: float
    compiling: float = 0.0
    credit: float = 0.0

    @property
    def total(self) -> float:
        """What decides."""
        return self.run + self.transfers + self.compiling - self.credit

    def __str__(self) -> str:
        parts = zip(("to run", "of transfers", "to compile", "of credit"), self[1:], strict=True)
        text = ", ".join(f"{seconds * 1e3:.4g} ms {name}" for name, seconds in parts if seconds)
        return f"{self.site.name}: {text}"


class Choice(NamedTuple):
    """A site, or None for the CPU, with the estimates and the other reasons behind it."""

    site: Site | None
    estimates: Sequence[Estimate] = ()
    remarks: Sequence[tuple[str, str]] = ()
    account: Account | None = None


_TOO_BRIEF = Choice(None, (), [("other devices", "the work is too brief to gain from them")])


class _Spent:
    """The CPU's time so far on each kind of work that might have gone elsewhere."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    def repays(self, name: str, kind: str, more: float = 0) -> bool:
        """Tell whether that, and some `more`, is worth getting a device ready for such work."""
        is_worth_starting = sum(self.seconds.values()) + more >= sites.start_seconds(name)
        return is_worth_starting and self.seconds[kind] + more >= sites.calibration_seconds(name)


_spent = _Spent()


def _account_of(operands: Operands) -> Account:
    largest = max(operands.buffers, key=lambda b: (b.nbytes, b.account is not None), default=None)
    return (largest and largest.account) or Account()


class Chooser:
    """Chooses among the devices of an `AutoDeviceConfig`."""

    def __init__(self, config: Any) -> None:
        self.names = config.devices
        self.wants_host = self.names is None or "cpu" in self.names
        self.thresholds = {
            sites.ANY_GPU: config.gpu_threshold,
            "distributed": config.distributed_threshold,
        }
        self.has_free_choice = all(self.threshold(kind) is None for kind in self.thresholds)

    def threshold(self, name: str) -> float | None:
        """Return the elements from which a device gets all work, if the model is not to decide."""
        given: float | None = self.thresholds.get(name, self.thresholds[sites.ANY_GPU])
        return 0 if given is None and not self.wants_host else given

    def _is_too_brief(self, work: Work, operands: Operands) -> bool:
        """Tell whether the CPU would be done with some work in the time that choosing takes."""
        is_brief = (work.host_seconds or work.nominal_seconds) < limits.BRIEF_SECONDS
        return (
            is_brief and self.has_free_choice and not any(b.is_on_device for b in operands.buffers)
        )

    def choose(self, work: Work, operands: Operands) -> Choice:
        """Return where some work should run. `record` must follow if it does."""
        if self._is_too_brief(work, operands):
            return _TOO_BRIEF
        size = max([work.size, *(buffer.size for buffer in operands.buffers)])
        remarks, free, forced = [], [], []
        for name in sites.may_exist(self.names):
            site = self._usable(name, size, work, operands)
            if isinstance(site, str):
                remarks.append((name, site))
            elif (threshold := self.threshold(name)) is None:
                free.append(site)
            else:
                forced.append((threshold, site))
        if forced:
            site = max(forced, key=lambda pair: pair[0])[1]
            return Choice(site, (), [*remarks, (site.name, "the config sends it here")])
        if not free:
            return Choice(None, (), remarks)
        account = _account_of(operands)
        estimates = [self.on_host(work, operands)]
        estimates += [_estimate(site, work, operands, account) for site in free]
        best = min(estimates, key=attrgetter("total")).site
        return Choice(None if best is sites.host() else best, estimates, remarks, account)

    def _usable(self, name: str, size: int, work: Work, operands: Operands) -> Site | str:
        """Return a site, or the reason that it is out of the question."""
        threshold = self.threshold(name)
        if threshold is not None and size < threshold:
            return f"{size:,} elements are under its threshold"
        if threshold is None and not _spent.repays(name, work.kind, work.nominal_seconds):
            return "the work so far would not repay starting it"
        site = sites.find(name)
        if site is None:
            return "not available"
        if threshold is None and site.is_software:
            return "it only imitates a GPU on the CPU"
        if trouble := site.trouble:
            return trouble
        if any(target.is_pinned_to_host for target in operands.targets):
            return "the target is shared with other code"
        return site if work.runs_on(site) else "it lacks one of the operations"

    @staticmethod
    def on_host(work: Work, operands: Operands) -> Estimate:
        """Return the estimate for the CPU."""
        transfers = sum(_seconds_to_host(buffer) for buffer in operands.buffers)
        return Estimate(sites.host(), work.seconds(sites.host()), transfers)

    def for_new_data(self, size: int, nbytes: int) -> Site | None:
        """Return a device that a constructor should copy to, since it has to copy anyway."""
        is_large = nbytes * _NOMINAL["sweep"] >= limits.BRIEF_SECONDS
        for name in sites.may_exist(self.names):
            threshold = self.threshold(name)
            is_ready = is_large and name != "distributed" and _spent.repays(name, "sweep")
            site = (
                sites.find(name) if (is_ready if threshold is None else size >= threshold) else None
            )
            if site is None or site.trouble or not site.is_durable:
                continue
            if threshold is not None:
                return site
            if site.is_software:
                continue
            host = sites.host()
            is_near = site.seconds("upload", nbytes) <= _NEARLY_AS_QUICK * host.seconds(
                "upload", nbytes
            )
            if is_near and site.seconds("sweep", nbytes) < host.seconds("sweep", nbytes):
                return site
        return None


def _seconds_to_host(buffer: MovableBuffer) -> float:
    return (
        buffer.site.seconds("download", buffer.nbytes) if buffer.is_on_device and buffer.site else 0
    )


def _estimate(site: Site, work: Work, operands: Operands, account: Account) -> Estimate:
    transfers = site.seconds("upload", operands.plain_bytes)
    for buffer in operands.buffers:
        if buffer.site is not site:
            transfers += _seconds_to_host(buffer) + site.seconds("upload", buffer.nbytes)
    transfers += site.seconds("download", _written_bytes(work, operands))
    compiling = max(site.compile_seconds - work.savings.get(site, 0), 0)
    credit = _CREDIT_WEIGHT * account.credit.get(site, 0)
    return Estimate(site, work.seconds(site), transfers, compiling, credit)


def _written_bytes(work: Work, operands: Operands) -> int:
    return sum(target.nbytes for target in operands.targets) or work.result_bytes


def record(choice: Choice, work: Work, operands: Operands) -> None:
    """Bring the accounts up to date for work that is about to run as chosen."""
    _spent.seconds[work.kind] += work.host_seconds or work.nominal_seconds
    account = choice.account
    if account is None:
        return
    has_history = bool(account.credit)
    new_bytes = operands.plain_bytes
    for buffer in operands.buffers:
        new_bytes += (
            buffer.nbytes if buffer.is_pinned_to_host or (buffer.is_new and has_history) else 0
        )
        buffer.account, buffer.is_new = account, False
    used_bytes = sum(buffer.nbytes for buffer in operands.buffers) + work.result_bytes
    account.nbytes = max(account.nbytes, used_bytes)
    host, *others = choice.estimates
    for site, run, transfers, _, _ in others:
        gain = host.run - run - site.seconds("upload", new_bytes)
        if not site.is_durable:
            gain -= site.seconds("download", _written_bytes(work, operands))
        # Capped, so that the distant past cannot outweigh a change in the program.
        cap = site.seconds("upload", account.nbytes) + site.seconds("download", account.nbytes)
        floor = -cap if site is choice.site else 0
        account.credit[site] = min(max(account.credit.get(site, 0) + gain, floor), cap)
        lost = max(host.run - run, host.total - run - transfers, 0)
        work.savings[site] = math.inf if site is choice.site else work.savings.get(site, 0) + lost


def describe(choice: Choice, work: Work, operands: Operands) -> list[str]:
    """Return a line for each device."""
    estimates = choice.estimates or [Chooser.on_host(work, operands)]
    return [*map(str, estimates), *(f"{name}: {remark}" for name, remark in choice.remarks)]
