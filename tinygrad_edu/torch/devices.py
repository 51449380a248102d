"""The one device: the CPU."""

from types import SimpleNamespace
from typing import Any

from .spelling import function, submodule


class device:
    type, index = "cpu", None

    def __init__(self, type: Any, index: int | None = None) -> None:
        check_device(type if not index else f"{type}:{index}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device)

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return "device(type='cpu')"


def check_device(wanted: Any) -> None:
    if wanted is not None and str(wanted) not in ("cpu", "cpu:0"):
        raise RuntimeError(
            f"tinygrad_edu.torch runs on the CPU only, but found the device {wanted!r}: write "
            'device = "cuda" if torch.cuda.is_available() else "cpu"'
        )


def dtype_asked_for(
    *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False
) -> Any:
    """The dtype among the arguments of `.to(...)`, if any. On a CPU, nothing blocks."""
    for arg in args:
        if hasattr(arg, "dtype") or arg in (float, int, bool):
            dtype = getattr(arg, "dtype", arg)
        elif not isinstance(arg, bool):
            device = arg
    check_device(device)
    return dtype


CPU = device("cpu")


def _hint(*args: Any, **kwargs: Any) -> None:
    """It changes no result in PyTorch either, where there is no GPU."""


# Programs that ask for a GPU first take their CPU branch.
_NONE = {"is_available": lambda: False, "device_count": lambda: 0}
cuda = submodule(
    f"{__package__}.cuda", **_NONE, manual_seed=_hint, manual_seed_all=_hint, empty_cache=_hint
)
accelerator = submodule(
    f"{__package__}.accelerator", **_NONE, current_accelerator=lambda check_available=False: None
)
_BACKENDS: dict[str, dict[str, Any]] = {
    "cudnn": {"enabled": True, "benchmark": False, "deterministic": False, "allow_tf32": True},
    "cuda": {"matmul": SimpleNamespace(allow_tf32=False)},
    "mps": {},
}
backends = submodule(f"{__package__}.backends")
for _name, _settings in _BACKENDS.items():
    _backend = submodule(f"{backends.__name__}.{_name}", **_settings, **_NONE, is_built=bool)
    setattr(backends, _name, _backend)
mps, xpu = (submodule(f"{__package__}.{name}", **_NONE) for name in ("mps", "xpu"))

function(_hint, "set_num_threads use_deterministic_algorithms set_float32_matmul_precision")
function(check_device, "set_default_device")
function(lambda: CPU, "get_default_device")
