"""`jit`: record a function as a program, improve it, and replay it on NumPy or as native code.

symbols, tracing    run the function on stand-ins, and write down its NumPy calls
python_state        decide when a recording still describes the function,
                    from the code that ran (`witness`) and the names in it (`vocabulary`)
optimise            remove dead and repeated work
replay, native/     the two back ends
variant, interface  one recording, and what its two back ends share
jitted              the decorator, which ties these together
"""

from .errors import TraceError
from .jitted import Jitted, JittedIfPossible, jit

__all__ = ["Jitted", "JittedIfPossible", "TraceError", "jit"]
