"""The library's initialisers, which here also take `generator=`."""

import functools
from typing import Any

from ...nn import init as ours
from ..sampling import stream
from ..spelling import Function, lacking

__getattr__ = lacking(__name__)
calculate_gain = ours.calculate_gain


def _with_generator(fill: Function) -> Function:
    @functools.wraps(fill)
    def filled(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        with stream(generator):
            return fill(*args, **kwargs)

    return filled


for _name, _fill in vars(ours).items():
    if _name.endswith("_") and not _name.startswith("_"):
        globals()[_name] = _with_generator(_fill)
