"""What a training script sets up for its GPUs, and then leaves unused on a CPU."""

import contextlib
from typing import Any

from .devices import cuda
from .spelling import Function, absence, only, submodule


class GradScaler:
    """As in PyTorch, a scaler for a GPU switches itself off where there is none."""

    def __init__(self, device: str = "cuda", *, enabled: bool = True) -> None:
        only("GradScaler for the CPU", enabled=(enabled and device == "cpu", False))

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def unscale_(self, optimizer: Any) -> None:
        """Nothing was scaled."""

    def update(self) -> None:
        """There is no scale to adapt."""


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """`dtype` is for the ops that run on that device, and none runs on a GPU."""

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True) -> None:
        only("autocast for the CPU", enabled=(enabled and device_type == "cpu", False))
        super().__init__()


def _only_to_import(module: str, names: str) -> Any:
    """A script imports these at its top, and calls them only on a branch for other machines."""

    def refusing(name: str) -> Function:
        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(absence(module, name))

        return refuse

    return submodule(module, **{name: refusing(name) for name in names.split()})


amp = submodule(f"{__package__}.amp", GradScaler=GradScaler, autocast=autocast)
cuda.amp = submodule(
    f"{cuda.__name__}.amp",
    GradScaler=lambda *, enabled=True: GradScaler(enabled=enabled),
    autocast=lambda enabled=True, dtype=None: autocast("cuda", dtype, enabled),
)
parallel = _only_to_import(f"{__package__}.nn.parallel", "DataParallel DistributedDataParallel")
distributed = _only_to_import(
    f"{__package__}.distributed", "init_process_group destroy_process_group"
)
onnx = _only_to_import(f"{__package__}.onnx", "export")
