"""`jit`: record a function as a program, improve it, and replay it on NumPy or as native code.

tracing, symbols    run the function on symbols, and write down its NumPy calls
arguments, state/   write down what must stay the same: the arguments, and all that it can reach
optimise            remove dead and repeated work
replay, native/     the two back ends
variant, interface  one recording, and what its two back ends share
recordings          when to record, and when to trust a recording
jitted              the decorator, which ties these together
"""

from .errors import JitWarning, TraceError
from .jitted import Jitted, JittedIfPossible, jit

__all__ = ["JitWarning", "Jitted", "JittedIfPossible", "TraceError", "jit"]
