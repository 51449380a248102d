"""Random programs with views, aliases and writes, which run on arrays and on Tensors alike."""

import numpy as np

SHAPES = [(4,), (6,), (3, 4), (2, 3), (2, 3, 2)]


def program(seed, length=9, stale=0.05):
    """Lines of Python over the input `x`, and the names of the results.

    It is written while it runs on arrays, so that each line is one that NumPy accepts.
    """
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.5, 1.5, SHAPES[rng.integers(len(SHAPES))])
    names, lines, current = {"x": x.copy(), "np": np}, [], []

    def run(line):
        before = {name: names[name].copy() for name in current}
        exec(line, names)
        lines.append(line)
        return {name for name in before if not np.array_equal(before[name], names[name])}

    def define(expression):
        name = f"v{len(lines)}"
        run(f"{name} = {expression}")
        if np.ndim(names[name]):
            current.append(name)

    def pick(items):
        return items[rng.integers(len(items))]

    def index(shape, fancy=False):
        if fancy and rng.random() < 0.5:
            return f"np.array({(rng.random(shape) < 0.6).tolist()})"
        if fancy:
            return str(rng.integers(shape[0], size=3).tolist())
        parts = []
        for n in shape[: rng.integers(1, len(shape) + 1)]:
            cut = int(rng.integers(n))
            parts.append(
                pick([str(cut), str(cut - n), f"{cut}:", f":{cut + 1}", "::-1", "::2", ":"])
            )
        return ", ".join(parts)

    def view(name):
        array = names[name]
        kinds = [f"{name}[{index(array.shape)}]"] * 3 + [f"{name}.T", f"{name}[None]"]
        is_worth_a_try = array.flags.c_contiguous or rng.random() < 0.2
        return pick(kinds + [f"{name}.reshape(-1)", f"np.ravel({name})"] * is_worth_a_try)

    def operand(shape):
        other = pick([*current, "x"])
        fitting = [f"{other} * 0.5", other] * (names[other].shape == shape)
        return pick([f"{rng.uniform(0.5, 1.5):.2f}", f"np.sin({other}).mean()", *fitting])

    def write(name):
        array, sign = names[name], pick(["+=", "-=", "*="])
        place = pick([name, *(f"{name}[{index(array.shape, f)}]" for f in (False, False, True))])
        if place == name and array.ndim > 1 and rng.random() < 0.4:
            return f"for row in {name}: row {sign} {rng.uniform(0.5, 1.5):.2f}"
        sign = sign if place == name or rng.random() < 0.5 else "="
        return f"{place} {sign} {operand(np.shape(eval(place, names)))}"

    define("x * x")
    for _ in range(length):
        name, choice = pick(current), rng.random()
        if choice < 0.15:
            define(pick([f"np.tanh({name})", f"{name} * {name}", f"{name}.copy()", "x + 1"]))
        elif choice < 0.25:
            define(name)
        elif choice < 0.55:
            define(view(name))
        else:
            changed = run(write(name))
            # Using a view that was changed through another name is an error: mostly avoid that.
            for other in changed:
                is_view = names[other].base is not None and names[other] is not names[name]
                if is_view and rng.random() >= stale:
                    current.remove(other)
    return x, lines, current


def outcome(x, lines, results):
    """One number that depends on every element of every result."""
    names = {"x": x, "np": np}
    exec("\n".join(lines), names)
    return sum(
        (np.sin(names[name]) * np.arange(1, names[name].size + 1).reshape(names[name].shape)).sum()
        for name in results
    )
