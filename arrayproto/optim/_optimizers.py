"""The optimisers. Each update is an expression, and so one kernel for a parameter and its state."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from arrayproto.autodiff.tracks import holder, value_of
from arrayproto.backends.api import storages_in
from arrayproto.backends.interface.array import Array
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.core.storage import materialise_together
from arrayproto.nn._module import Restorable, check_fit

Group = dict[str, Any]

_LIMITS = dict.fromkeys(["lr", "momentum", "dampening", "eps", "weight_decay"], math.inf)
_LIMITS["betas"] = 1


def _colocated(value: Any, parameter: Duck) -> Any:
    """Return an entry of a parameter's state, on that parameter's device and in its dtype."""
    if not hasattr(value, "shape"):
        return value
    is_alike = type(value) is type(parameter) and value.dtype == parameter.dtype
    if is_alike and isinstance(value, Handle) and backend_of(value) is backend_of(parameter):
        return value
    prototype = holder([parameter])
    location = backend_of(prototype).location
    if not isinstance(value, Array) or backend_of(holder([value])).location != location:
        value = prototype._adopted(np.array(value))
    return value.astype(parameter.dtype, copy=False)


def _completed(group: Group, defaults: Group) -> Group:
    """Return a group with all its options, once those are known to be in range."""
    if unknown := group.keys() - {"params", *defaults}:
        raise TypeError(f"unknown option {min(unknown)!r}; use {', '.join(defaults)}")
    params = group["params"]
    group = defaults | group | {"params": [params] if isinstance(params, Array) else list(params)}
    for name, limit in _LIMITS.items():
        if name in group and not 0 <= np.min(group[name]) <= np.max(group[name]) < limit:
            raise ValueError(f"{name}={group[name]!r} is out of range")
    return group


class Optimizer(Restorable):
    """The base of the optimisers.

    Attributes
    ----------
    param_groups : list of dict
        Each has ``"params"``, and the options for those, such as ``"lr"``. They may be changed.
    state : dict
        What is kept between steps for each parameter, by its position among all the parameters.
    """

    def __init__(self, params: Iterable[Any], **defaults: object) -> None:
        given = [] if isinstance(params, Array) else list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [_completed(group, defaults) for group in groups]
        self.state: dict[int, dict[str, Any]] = {}
        parameters = self._parameters()
        if not parameters or not all(isinstance(x, Array) and x.is_leaf for x in parameters):
            raise TypeError("an optimiser needs a list of parameters, such as model.parameters()")
        if len(set(map(id, parameters))) < len(parameters):
            raise ValueError("a parameter is given twice")

    def _parameters(self) -> list[Array]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _updated(self, value: Duck, gradient: Duck, state: dict[str, Any], group: Group) -> Duck:
        """Return a parameter's next value, and replace what has changed in its state."""
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        members = [(group, x) for group in self.param_groups for x in group["params"]]
        updates = []
        for position, (group, parameter) in enumerate(members):
            if parameter.grad is not None:
                value, gradient = value_of(parameter), value_of(parameter.grad)
                kept = self.state.get(position, {}).items()
                state = self.state[position] = {name: _colocated(x, value) for name, x in kept}
                updates.append((value, self._updated(value, gradient, state, group)))
        materialise_together(storages_in(self.state.values()))
        for value, new in updates:
            value[...] = new

    def zero_grad(self) -> None:
        """Forget the gradients."""
        for parameter in self._parameters():
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        """Return the options and the state, laid out as PyTorch's."""
        numbers = iter(range(len(self._parameters())))
        groups = [g | {"params": [next(numbers) for _ in g["params"]]} for g in self.param_groups]
        states = {at: dict(state) for at, state in self.state.items()}
        return {"state": states, "param_groups": groups}

    def _loader(self, saved: dict[str, Any]) -> Callable[[], None]:
        def outline(groups: list[Group]) -> object:
            return [(len(g["params"]), sorted(g.keys() - {"params", "initial_lr"})) for g in groups]

        if outline(saved["param_groups"]) != outline(self.param_groups):
            raise ValueError("'param_groups' is that of another optimiser, or of other parameters")
        parameters = self._parameters()
        for at, state in saved["state"].items():
            for name, value in state.items():
                if hasattr(value, "shape"):
                    check_fit(f"state.{at}.{name}", parameters[at], value)

        def load() -> None:
            self.state = {at: dict(state) for at, state in saved["state"].items()}
            for own, group in zip(self.param_groups, saved["param_groups"], strict=True):
                own.update(group, params=own["params"])

        return load


class SGD(Optimizer):
    """Gradient descent, with momentum if that is given.

    Parameters
    ----------
    params : iterable
        Parameters, or dicts with ``"params"`` and options of their own.
    lr, momentum, dampening, weight_decay : float
        The learning rate; the fraction of the last direction that is kept; the fraction of the
        gradient that is dropped; and the multiple of a parameter that is added to its gradient.
    nesterov : bool, default False
        Whether to look one step of momentum ahead.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov=True needs momentum, and no dampening")
        options = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, lr=lr, weight_decay=weight_decay, **options)

    def _updated(self, value: Duck, gradient: Duck, state: dict[str, Any], group: Group) -> Duck:
        if group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * value
        if momentum := group["momentum"]:
            if (last := state.get("momentum_buffer")) is None:
                new = gradient.copy()
            else:
                new = momentum * last + (1 - group["dampening"]) * gradient
            state["momentum_buffer"] = new
            gradient = gradient + momentum * new if group["nesterov"] else new
        return value - float(group["lr"]) * gradient


class Adam(Optimizer):
    """Kingma and Ba's method, which scales each step by the recent size of its gradient.

    Parameters
    ----------
    params : iterable
        Parameters, or dicts with ``"params"`` and options of their own.
    lr : float, default 0.001
        The rate.
    betas : pair of float
        How much of the mean gradient, and of its mean square, each step keeps.
    eps, weight_decay : float
        What is added to the divisor, and the multiple of a parameter that is added to its gradient.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _decayed(self, value: Duck, gradient: Duck, group: Group) -> tuple[Duck, Duck]:
        return value, gradient + group["weight_decay"] * value

    def _updated(self, value: Duck, gradient: Duck, state: dict[str, Any], group: Group) -> Duck:
        if group["weight_decay"]:
            value, gradient = self._decayed(value, gradient, group)
        (first, second), step = group["betas"], state.get("step", 0) + 1
        mean = first * state.get("exp_avg", 0) + (1 - first) * gradient
        square = second * state.get("exp_avg_sq", 0) + (1 - second) * (gradient * gradient)
        state.update(step=step, exp_avg=mean, exp_avg_sq=square)
        unbiasing = math.sqrt(1 - second**step)
        rate = float(group["lr"]) * unbiasing / (1 - first**step)
        change: Duck = rate * mean / (np.sqrt(square) + group["eps"] * unbiasing)
        return value - change


class AdamW(Adam):
    """`Adam`, where `weight_decay` shrinks the parameters themselves. Its default is 0.01."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decayed(self, value: Duck, gradient: Duck, group: Group) -> tuple[Duck, Duck]:
        return value * (1 - float(group["lr"]) * group["weight_decay"]), gradient
