"""NumPy can be told to raise an error on overflow, which compiled code does not notice."""

import contextvars

import numpy as np

QUIET = frozenset({"ignore", "warn"})
RAISES = "NumPy is told to raise floating-point errors (np.errstate), which a replay cannot do"


def raises_float_errors() -> bool:
    return not QUIET.issuperset(np.geterr().values())


def _numpys_variable() -> contextvars.ContextVar[object]:
    np.seterr(all="ignore")
    [variable] = contextvars.copy_context()
    return variable


# NumPy keeps these settings in a context variable, which is far quicker to ask than `np.geterr`.
float_settings = contextvars.Context().run(_numpys_variable).get
