"""A fit as a layer of PyTorch."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import array_api_compat.torch as xp
import torch

from fastscale._records.files.saving import load, save
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale.export._arrays import ArrayFunction


class Scaler(torch.nn.Module):  # type: ignore[misc]
    """Its state is the fit's own file, which any later release reads."""

    def __init__(self, fitted: Map | Plan, inverse: bool) -> None:
        super().__init__()
        self.inverse = inverse
        self._take_on(fitted, torch.get_default_device())

    def _take_on(self, fitted: Map | Plan, device: torch.device) -> None:
        self.fitted, self._function = fitted, ArrayFunction(fitted, self.inverse)
        # As integers, they are not rounded by `.half()`, and go to a device without float64.
        for name, routine in (
            ("float64_bits", self._function.in_float64),
            ("float32_bits", self._function.in_float32),
        ):
            bits = routine.numbers.view(f"i{routine.numbers.itemsize}")
            self.register_buffer(name, torch.tensor(bits, device=device), persistent=False)

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        function = self._function
        dtype = X.dtype if X.is_floating_point() else torch.get_default_dtype()
        is_float32 = dtype == torch.float32 and (X.is_floating_point() or X.dtype.itemsize <= 2)
        routine = function.routine_for(is_float32, has_float64=X.device.type != "mps")
        if routine is function.in_float32:
            numbers = self.float32_bits.view(torch.float32)
        else:
            numbers = self.float64_bits.view(torch.float64)
        return function.run(xp, routine, X, numbers).to(dtype)

    def extra_repr(self) -> str:
        return f"{type(self.fitted).__name__}, inverse={self.inverse}"

    def get_extra_state(self) -> torch.Tensor:
        with tempfile.TemporaryDirectory() as folder:
            save(self.fitted, path := Path(folder, "fit"))
            return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "fit")
            path.write_bytes(state.cpu().numpy().tobytes())
            self._take_on(load(path), self.float64_bits.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only public things, which do not move."""
        from fastscale import export

        return export.torch, (self.fitted, self.inverse), self.float64_bits[:0].clone()

    def __setstate__(self, on_device: torch.Tensor) -> None:
        self.to(on_device.device)
