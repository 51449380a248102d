"""The NumPy back end: the program as straight-line Python, writing into planned buffers."""

import collections
import functools
import math
import re
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array
from ..core.sums import total
from ..ops.normalization import total_by_sample
from ..ops.shortcuts import largest
from ..ops.shortcuts import matmul as product
from ..ops.shortcuts import where as select
from . import program as primitives
from .interface import MISS, Interface, read, store
from .program import VIEWS, Call, Program, Slot, Value, base_of, guard
from .source import block, function_source, tuple_source

# On NumPy's scalars an operator is ten times quicker than the ufunc.
_OPERATORS = {
    np.add: "{} + {}", np.subtract: "{} - {}", np.multiply: "{} * {}", np.divide: "{} / {}",
    np.power: "{} ** {}", np.negative: "-{}", np.equal: "{} == {}", np.not_equal: "{} != {}",
    np.less: "{} < {}", np.less_equal: "{} <= {}", np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
}  # fmt: skip
_METHODS = {
    primitives.cast: "{}.astype({})",
    primitives.copy: "{}.copy()",
    primitives.reshape: "{}.reshape({})",
    primitives.transpose: "{}.transpose({})",
    primitives.sliced: "{}[{}]",
}


class Replay:
    def __init__(self, program: Program, interface: Interface) -> None:
        self.program, self.interface, self.names = program, interface, interface.names
        self._loops: dict[bool, Callable[..., Any]] = {}

    @property
    def source(self) -> str:
        """The code, under a legend of its buffers and constants."""
        used = {name: self.names.objects[name] for name in re.findall(r"\b[bc]\d+\b", self._code)}
        return (
            "".join(f"# {name} is {_described(name, used[name])}\n" for name in used) + self._code
        )

    @functools.cached_property
    def _code(self) -> str:
        writer = _Writer(self.program, self.interface)
        body = [
            f"{writer.name(value)} = {read(slot)}" for slot, value in self.program.inputs.items()
        ]
        body += writer.lines(self.program.steps, "return MISS")
        stores = _stores({slot: writer.name(value) for slot, value in self.program.writes.items()})
        body += self.interface.committed(stores)
        body += self.interface.ending([*map(writer.name, self.program.results)])
        return function_source("replay", self.interface.arguments, body)

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        quietly = np.errstate(all="ignore")(self.names.define(self._code))

        def run(*arguments: Any) -> Any:
            try:
                return quietly(*arguments)
            except Exception:  # such as a bad index: the function itself will say it better
                return MISS

        return run

    def loop(self, count: int, scanning: bool, arguments: Any) -> tuple[int, list[Array]]:
        """Run up to `count` calls. Returns how many ran, and their stacked results."""
        if scanning not in self._loops:
            self._loops[scanning] = self.names.define(self._loop_source(scanning))
        stacks = [np.empty((count, *value.shape), value.dtype) for value in self.program.results]
        with np.errstate(all="ignore"):
            return self._loops[scanning](count, stacks, *arguments), stacks

    def _loop_source(self, scanning: bool) -> str:
        program = self.program
        writer = _Writer(program, self.interface)
        name = writer.name
        scanned = [s for s in program.inputs if scanning and s.holder in self.interface.arguments]
        changing = {v for s, v in program.inputs.items() if s in program.writes or s in scanned}
        for step in program.steps:
            if not changing.isdisjoint(step.operands):
                changing.add(step)
        once = [step for step in program.steps if step not in changing]
        writer.fresh.update(once)

        state = {
            s: name(program.inputs[s]) if s in program.inputs else f"new_{i}"
            for i, s in enumerate(program.writes)
        }
        body = [f"{name(program.inputs[slot])} = all_{slot.holder}[i]" for slot in scanned]
        before = writer.lines(once, "return 0")
        body += writer.lines([step for step in program.steps if step in changing], "break")
        body += [f"stacks[{i}][i] = {name(value)}" for i, value in enumerate(program.results)]
        new_state = tuple_source(["i + 1", *map(name, program.writes.values())])
        body.append(f"{tuple_source(['done', *state.values()])} = {new_state}")
        reads = [
            f"{f'all_{slot.holder}' if slot in scanned else name(value)} = {read(slot)}"
            for slot, value in program.inputs.items()
        ]
        lines = [*reads, "done = 0"]
        lines += block("try", [*before, *block("for i in range(count)", body)])
        lines += block("except Exception", [])
        lines += block("finally", block("if done", self.interface.committed(_stores(state))))
        return function_source(
            "loop", ["count", "stacks", *self.interface.arguments], [*lines, "return done"]
        )


def _described(name: str, thing: Any) -> str:
    if name.startswith("b"):
        return f"a buffer of shape {thing.shape}"
    if isinstance(thing, np.ndarray):
        return f"a constant of shape {thing.shape}" if thing.ndim else str(thing)
    return reprlib.repr(thing).partition("\n")[0]


def _stores(new: dict[Slot, str]) -> list[str]:
    lines = [store(slot, name) for slot, name in new.items() if slot.field.startswith("_")]
    return lines + [
        f"{slot.holder}.node.notes.grad = OuterProduct({column}, {new[Slot(slot.holder, 'row')]})"
        for slot, column in new.items()
        if slot.field == "column"
    ]


class _Writer:
    """Writes one line for each step."""

    def __init__(self, program: Program, interface: Interface) -> None:
        self.bind = interface.names.name
        self.local = {
            value: f"v{i}" for i, value in enumerate([*program.inputs.values(), *program.steps])
        }
        self.fresh = {base_of(value) for value in program.outputs}  # these outlive the call
        self.fixed: dict[Value, Array] = {}  # those that are the same object in every call
        self.last_use = {base_of(x): step for step in program.steps for x in step.operands}
        self.free: dict[Any, list[Array]] = collections.defaultdict(list)
        self.boxes: dict[Value, str] = {}  # 0-d arrays that hold scalars
        self.written: list[str] = []

    def name(self, value: Any) -> str:
        if type(value) is not Value:
            is_literal = type(value) in (int, bool) or (
                type(value) is float and math.isfinite(value)
            )
            is_shape = type(value) is tuple and all(type(item) is int for item in value)
            return (
                f"({value!r})"
                if is_literal and value < 0
                else repr(value)
                if is_literal or is_shape
                else self.bind(value)
            )
        if value in self.fixed:
            return self.bind(self.fixed[value], "b")
        return self.local[value] if value.data is None else self.bind(value.data)

    def lines(self, steps: list[Value], give_up: str) -> list[str]:
        lines = self.written = []
        for step in steps:
            if step.function is guard:
                lines.append(f"if {'not ' * step.args[1]}{self.name(step.args[0])}: {give_up}")
            elif not self._is_fixed_view(step):
                expression = self._expression(step)
                lines.append(
                    expression if step in self.fixed else f"{self.name(step)} = {expression}"
                )
            self._release(step)
        return lines

    def _is_fixed_view(self, step: Value) -> bool:
        """A view of a buffer is made once, now."""
        if step.function in VIEWS and step.args[0] in self.fixed and step.shape:
            view = step.function(self.fixed[step.args[0]], *step.args[1:])
            if np.may_share_memory(view, self.fixed[step.args[0]]):
                self.fixed[step] = view
        return step in self.fixed

    def _release(self, step: Value) -> None:
        for base in {*map(base_of, step.operands)}:
            if self.last_use.get(base) is step and base in self.fixed:
                del self.last_use[base]
                self.free[base.shape, base.dtype, base.order].append(self.fixed[base])

    def _out(self, step: Value) -> list[str]:
        """The buffer for a step's result, as a last argument: one that nobody needs any more."""
        if step in self.fresh or not step.shape:
            return []
        spare, order = self.free[step.shape, step.dtype, step.order], step.order
        if spare or order is None:
            self.fixed[step] = spare.pop() if spare else np.empty(step.shape, step.dtype)
        else:
            laid_out = np.empty([step.shape[axis] for axis in order], step.dtype)
            self.fixed[step] = laid_out.transpose(np.argsort(order))
        keyword = "out=" if step.function in (np.maximum, np.minimum) else ""
        return [keyword + self.name(step)]

    def _expression(self, step: Value) -> str:
        function, args = step.function, [*map(self.name, step.args)]
        if function in _METHODS:
            return _METHODS[function].format(*args)
        if function is primitives.reduce:
            return self._reduction(step)
        if function is np.matmul:
            a, b = step.args
            is_plain = all(len(x.shape) <= 2 and x.size > 1 for x in step.args)
            if not is_plain or a.dtype != b.dtype or step.order:
                return f"{self.bind(product, 'product')}({', '.join(args)})"
            return f"{args[0]}.dot({', '.join([args[1], *self._out(step)])})"
        if function is np.where:
            function = select
        if function is np.vdot and step.dtype.kind == "f":
            return "{}.dot({})".format(*map(self._flat, step.args))
        if isinstance(function, np.ufunc):
            is_float = all(x.dtype.kind == "f" for x in step.operands)
            if not step.shape and function in _OPERATORS and is_float:
                return _OPERATORS[function].format(*args)
            if not any(x.function in VIEWS for x in step.operands):
                self._release(step)  # elementwise, a result may overwrite its own operand
            args = [*(self._ufunc_operand(arg, step) for arg in step.args), *self._out(step)]
        return f"{self.bind(function, _identifier(function))}({', '.join(args)})"

    def _ufunc_operand(self, arg: Any, step: Value) -> str:
        """A ufunc takes a 0-d array sooner than a number, which it first has to convert."""
        if type(arg) is not Value:
            dtype = step.operands[0].dtype
            is_typed = dtype.kind == "f" and len(step.args) == 2
            return self.name(np.array(arg, dtype) if is_typed else arg)
        if arg.shape or not step.shape:
            return self.name(arg)
        if arg.data is not None:
            return self.name(np.asarray(arg.data))
        if arg not in self.boxes:
            self.boxes[arg] = self.bind(np.empty((), arg.dtype), "b")
            self.written.append(f"{self.boxes[arg]}[()] = {self.name(arg)}")
        return self.boxes[arg]

    def _flat(self, x: Value) -> str:
        return self.name(x) if len(x.shape) == 1 else f"{self.name(x)}.ravel()"

    def _reduction(self, step: Value) -> str:
        x, ufunc, axes, keepdims = step.args
        axis, name = axes[0] if len(axes) == 1 else axes, self.name(x)
        if ufunc is np.add and x.dtype.kind == "f":
            if not step.shape and x.size <= 4096:
                return f"{self._flat(x)}.dot({self.bind(np.ones(x.size, x.dtype))})"
            if len(axes) > 1 and axes[0] == 0 and step.shape and not keepdims:
                return f"{self.bind(total_by_sample, 'total_by_sample')}({name}, {axes})"
            return f"{self.bind(total, 'total')}({name}, {axis}, {keepdims})"
        if ufunc is np.maximum and keepdims and x.dtype.kind == "f":
            return f"{self.bind(largest, 'largest')}({name}, {axis})"
        return f"{self.bind(ufunc, ufunc.__name__)}.reduce({name}, {axis}, None, None, {keepdims})"


def _identifier(function: Any) -> str:
    name = function.__name__ if function.__name__.isidentifier() else "op"
    return f"call_{name}" if type(function) is Call else str(name)
