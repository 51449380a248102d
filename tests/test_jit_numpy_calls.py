"""NumPy code on a compiled function's arrays gives NumPy's result or a TraceError."""
# ruff: noqa: E501

import collections
import copy
import pickle

import numpy as np
import pytest

import tinygrad_edu as tg

TABLE = {0: 1.5, 1: 2.5, 2: 4.0}
MASKED = np.ma.array(np.arange(4.0), mask=[0, 1, 0, 0])


def function_of(lines):
    """`x` is a matrix, `z` a new one, `k` an integer scalar and `s` a float scalar."""
    *statements, result = lines.split("; ")
    body = "".join(f"    {line}\n" for line in ["z = x * 2", *statements, f"return {result}"])
    namespace = {"np": np, "tg": tg, "copy": copy, "pickle": pickle, "collections": collections}
    namespace |= {"TABLE": TABLE, "MASKED": MASKED, "__name__": "users_code"}
    exec(f"def function(x, k, s):\n{body}", namespace)
    return namespace["function"]


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(3, 4)), np.int64(seed // 6), np.float64(rng.normal())


FOLLOWED = """
np.divide(1, x, out=np.full_like(x, 7.0), where=x > 0)
np.add(z, 1, out=z, where=x > 0); z
np.add(x[0], 1, out=z)
np.add(x, x, out=z, dtype=np.float32)
np.multiply(x, 3, z); z
np.sum(x, 0, out=np.zeros_like(x[0], np.float32))
np.cumsum(x, 1, out=z); z
np.clip(x, 0, 1, out=z); z
x.clip(0), x.clip(max=0.5), x.clip(-1, 1, z), z
x.sum(0, where=x > 0), x.max(initial=9), x.mean(dtype=np.float32), x.sum(0, np.float32)
np.add.at(z, ([0, 0], [1, 1]), s); z
np.copyto(z, 0, where=x > 0); z
y = np.zeros_like(x); np.fill_diagonal(y, s); np.put(y, [1], 4); np.putmask(y, x > 0, 9); y
z.sort(); z
z.sort(axis=0); z
z.partition(2); z[:, 2]
z.fill(s); z
z.put([0, 5], [1, 2]); z
z[0] = 1; z[:, 1:3] = x[:, :1]; z[2, 3] = s; z[None, 1] = x[None, None, 0]; z
z[x > 0] = 0; z[[0, 0], [1, 1]] = [3, 4]; z
t = tg.Tensor(z); t[0] = x[1] + 1; t[:, 1] = s; t[1:, ::2] *= 3; t
round(s, 2), x.round(1), np.round(x, decimals=2)
x.reshape(4, 3, order="F"), np.reshape(x, (2, 6), order="F"), np.reshape(x, -1, order="F")
x.flatten("F"), x.ravel("F"), np.ravel(x, order="F"), x.copy("F"), x.T.flatten()
x.astype(np.float32, casting="same_kind"), x.astype("i4", "F"), s.astype(int)
y = x.astype(float); y += 1; x, y
TABLE[k] * x
x * (k in {0, 2}), x * (k in TABLE), x * (99.0 in x)
divmod(x, 0.3), divmod(2, x), np.divmod(x, 2), np.modf(x)
copy.copy(x), copy.deepcopy({"x": x})
x.real, x.imag, x.conj(), x.itemsize, x.nbytes, x.view(np.int64), x.compress([1, 0, 1], 0)
np.full_like(x, fill_value=s), np.full_like(x, s), np.zeros_like(a=x)
np.vstack(collections.deque([x, z])), np.concatenate(collections.deque([x, z]))
x.transpose(np.array([1, 0])), x.transpose(None), x.transpose([0, 1])
np.pad(x, 1, constant_values=s), np.pad(x, (1, 2), "edge"), np.pad(x, [(0, 1), (2, 0)], constant_values=3)
np.einsum("ij,kj", x, z), np.einsum("ij,ij->", x, z), np.einsum("...j,j->...", x, z[0]), np.einsum("ij,kl->i", x, z)
x[k], x[k, k + 1], x[:, k], np.take(x, k, 1), np.take(a=x, indices=[1]), x.diagonal(1), np.diagonal(a=x)
np.broadcast_to(x[:2], (32, 2, 4)) @ np.broadcast_to(z.T, (32, 4, 3)), np.pad(array=x, pad_width=1)
np.vecdot(x, [1, 2, 3, 4]), np.vecdot(x, z), np.vecdot(x, z, axis=0), np.matmul(x, z.T, dtype=np.float32), np.count_nonzero(x > 0, 0)
"""
REFUSED = """
x.sort(); x
np.add(x, 1, out=x)
np.add(x, 1, out=np.zeros((3, 4)))
np.cumsum(x, 1, None, z); z
np.dot(x, z.T, np.zeros((3, 3)))
np.modf(x, out=(z, z + 1))
np.copyto(np.zeros((3, 4)), x); x
z.flat[0] = 1; z
z.byteswap(True); z
np.nan_to_num(z, copy=False); z
row = z[0]; z.sort(); row
x.T.ravel("K")
x.T.reshape(-1, order="A")
x.strides
x * round(s)
x * TABLE.get(s, 1)
x * len(str(s))
x * len(x.tobytes())
pickle.loads(pickle.dumps(x))
x * MASKED
"""


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("lines", FOLLOWED.strip().splitlines())
def test_what_is_followed(lines, backend):
    function = function_of(lines)
    compiled = tg.jit(function, backend=backend)
    for seed in range(10):
        found, expected = (tg.trees.leaves(f(*arguments(seed))) for f in (compiled, function))
        for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)
    assert " 0 calls replayed" not in repr(compiled)


@pytest.mark.parametrize("lines", REFUSED.strip().splitlines())
def test_what_is_refused(lines):
    function, given = function_of(lines), arguments(0)
    function(*arguments(0))
    with pytest.raises(tg.TraceError):
        tg.jit(function)(*given)
    np.testing.assert_array_equal(given[0], arguments(0)[0])
