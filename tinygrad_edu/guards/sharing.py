"""Does anybody else hold this object? If not, it may be overwritten where it would be copied.

This is the only place that counts references. What counts as one differs between versions of
Python, so the count for "nobody else" is measured. A wrong count can only be too high, and that
costs a copy.
"""

from sys import getrefcount
from types import SimpleNamespace

_holder = SimpleNamespace(field=object())
ALONE = getrefcount(_holder.field)  # what `getrefcount(holder.field)` gives if nobody else has it


def is_only_holder(holder: object, field: str) -> bool:
    return getrefcount(getattr(holder, field)) == ALONE
