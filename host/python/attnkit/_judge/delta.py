"""Calls a function of the delta rule as flash-linear-attention's are called."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from . import DECLINED, ERROR, NEVER, Function, Record, Verdict
from .tensors import Arrays

GATES = ("g", "gk")  # one for each head, and one for each channel
NORMALIZES = "use_qk_l2norm_in_kernel"
KNOWN = (*GATES, "beta", "scale", "initial_state", "output_final_state", NORMALIZES)


def has_gates(parameters: list[inspect.Parameter]) -> bool:
    return any(one.name in GATES for one in parameters)


class DeltaKernel:
    """A function, and what its signature says that it takes."""

    is_flash = True  # its tensors are (B, T, H, D)

    def __init__(
        self, function: Function, kind: Arrays, parameters: list[inspect.Parameter]
    ) -> None:
        self.function, self.kind = function, kind
        self.names = [one.name for one in parameters if one.name in KNOWN]
        self.required = {one.name for one in parameters if one.default is one.empty}
        if unknown := sorted(self.required.difference(KNOWN)):
            raise Verdict(ERROR, f"its parameter {unknown[0]} is unknown, and has no default")

    def describe(self) -> str:
        return f"the delta rule, called with {', '.join(['(B, T, H, D)', *self.names])}"

    def turn(self, tensor: Any, name: str = "out") -> Any:
        """Between the command's order of axes and the kernel's."""
        return tensor if name == "state" else tensor.swapaxes(1, 2)

    def shapes(self, tensors: Record) -> Record:
        q, v = tensors["q"].shape, tensors["v"].shape
        return {"out": v, "state": (*v[:2], q[3], v[3])}

    def choose_options(self, request: Record, tensors: Record) -> Record:
        gates = self.turn(tensors["g"])
        options: Record = {"output_final_state": True, NORMALIZES: request["normalize"]}
        if gates.shape[3] == 1 and "g" in self.names:
            options["g"] = gates[..., 0]
        elif "gk" in self.names:
            options["gk"] = (
                self.kind.dense(gates[..., [0] * tensors["q"].shape[3]])
                if gates.shape[3] == 1
                else gates
            )
        else:
            raise Verdict(NEVER, "its signature has no gk, for a gate in each channel")
        if "beta" in tensors:
            options["beta"] = self.turn(tensors["beta"])[..., 0]
        elif "beta" in self.names:
            raise Verdict(NEVER, "it takes beta, and the case has none")
        if "state" in tensors:
            options["initial_state"] = tensors["state"]
        if "scale" in request:
            options["scale"] = request["scale"]
        for name in ("beta", "initial_state", "scale"):
            if name in options and name not in self.names:
                raise Verdict(DECLINED, f"its signature has no {name}")
        usual = {"scale": tensors["q"].shape[3] ** -0.5}
        needed = {name: usual.get(name) for name in self.required}
        return needed | {name: options[name] for name in self.names if name in options}

    def bind(self, request: Record, tensors: Record) -> Callable[[], list[Any]]:
        """Gives the call, whose results are out and perhaps the state."""
        options = self.choose_options(request, tensors)
        q, k, v = (self.turn(tensors[name]) for name in "qkv")
        if request["normalize"] and NORMALIZES not in self.names:
            q, k = self.kind.normalise(q), self.kind.normalise(k)

        def call() -> list[Any]:
            result = self.function(q, k, v, **options)
            results = result[:2] if isinstance(result, (tuple, list)) else [result]
            return [results[0], *(state for state in results[1:] if state is not None)]

        return call
