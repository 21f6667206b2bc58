"""Samples, and batches of them in an order that can be resumed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.interface.array import Array
from arrayproto.nn._context import GENERATOR
from arrayproto.nn._module import Restorable, without_torch


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return an option as an int, once it is known to be one that is large enough."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def _as_array(data: object) -> Any:
    """Return data as an array of ours or NumPy's, which is indexed by position and not by label."""
    return data if isinstance(data, Array) else np.asanyarray(without_torch(data))


class ArrayDataset:
    """Arrays with a row for each sample, such as inputs and labels. They are not copied.

    Parameters
    ----------
    *arrays : array_like
        Plain, wrapped or memory-mapped, all of one length.
    """

    def __init__(self, *arrays: object) -> None:
        self.arrays = [_as_array(x) for x in arrays]
        if len({x.shape[:1] for x in self.arrays}) != 1 or not self.arrays[0].ndim:
            shapes = [x.shape for x in self.arrays]
            raise ValueError(f"a dataset needs arrays of one length, not of the shapes {shapes}")

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, key: Any) -> tuple[Any, ...]:
        return tuple(array[key] for array in self.arrays)


class DataLoader(Restorable):
    """Yields tuples of arrays with a batch of samples each, for one epoch at each iteration.

    Parameters
    ----------
    dataset : ArrayDataset or sequence
        Anything else must give a tuple of arrays or numbers for each position.
    batch_size : int, default 1
        The samples in a batch.
    shuffle : bool, default False
        Whether each epoch has an order of its own.
    seed : int, optional
        Decides those options. The default follows from ``nn.manual_seed``.
    drop_last : bool, default False
        Whether to leave out a last batch that is short.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        seed: int | None = None,
        *,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.batch_size = dataset, whole_number("batch_size", batch_size)
        self.shuffle, self.drop_last = shuffle, drop_last
        self.seed = int(GENERATOR.integers(2**63) if seed is None and shuffle else seed or 0)
        if not len(self) or self.seed < 0:
            raise ValueError(f"{len(dataset)} samples and the seed {seed} give no batch")
        self._epoch = self._position = 0
        self._resumes = False

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if self._position and not self._resumes:  # the last epoch was given up
            self._epoch, self._position = self._epoch + 1, 0
        self._resumes, count = False, len(self.dataset)
        rng = np.random.default_rng([self.seed, self._epoch])
        order = rng.permutation(count) if self.shuffle else np.arange(count)
        for number in range(self._position, len(self)):
            batch = self._batch(order[number * self.batch_size :][: self.batch_size])
            epochs, self._position = divmod(number + 1, len(self))
            self._epoch += epochs
            yield batch

    def _batch(self, positions: NDArray[np.intp]) -> tuple[Any, ...]:
        if isinstance(self.dataset, ArrayDataset):
            return self.dataset[positions]
        samples = [self.dataset[at] for at in positions.tolist()]
        if not isinstance(samples[0], tuple | list):
            kind = type(samples[0]).__name__
            raise TypeError(f"a sample must be a tuple, not {kind}; put arrays in an ArrayDataset")
        return tuple(map(np.stack, zip(*samples, strict=True)))

    def state_dict(self) -> dict[str, Any]:
        """Return the seed, and the place of the next batch."""
        place = {"epoch": self._epoch, "position": self._position}
        return {"seed": self.seed, "batches": len(self), **place}

    def _loader(self, state: dict[str, Any]) -> Callable[[], None]:
        if state["batches"] != len(self):
            raise ValueError(f"'batches' is {state['batches']}, but this loader has {len(self)}")
        new = {"seed": state["seed"], "_epoch": state["epoch"], "_position": state["position"]}
        return lambda: vars(self).update(new, _resumes=True)
