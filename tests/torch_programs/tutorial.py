"""A first lesson on tensors and autograd. What it prints is compared too."""

import math

import numpy as np
import torch
from torch.autograd import Variable

x = torch.tensor([[1, 2], [3, 4]])
ones = torch.ones(4, 4)
ones[:, 1] = 0
product = torch.rand_like(ones)
torch.matmul(ones, ones.T, out=product)
print(x, x.shape, x.dtype, x.device, x / 3, x.float().mean(), x > 2, x.type(), x.size(0), sep="\n")
print(f"{ones[0]} {ones[..., -1]} {ones.sum()} {torch.cat([ones] * 7, dim=1)}", product)
print(torch.from_numpy(np.ones(3)), torch.Tensor([1, 2]), torch.zeros(0, 2), x.to(torch.int16))
print(torch.arange(2000.0).view(40, 50), torch.tensor([1e-5, 1.5]), torch.tensor([0.5, -torch.inf]))
print(torch.arange(12.0).view(2, 2, 3) / 7, torch.nn.Parameter(torch.ones(2)), torch.arange(40))

# Views share their base's values
flat, row, corner, same = ones.view(16), ones[0], ones[0, 0], ones.detach()
ones.add_(5)
flat[3] = -1
corner *= 2
for element in ones[1]:
    element += 1
print(ones, flat, row, corner, same)
ones.t_()
ones.unsqueeze_(0)
print(ones, flat)

a = torch.tensor([2.0, 3.0], requires_grad=True)
b = Variable(torch.tensor([6.0, 4.0]), requires_grad=True)
Q = 3 * a**3 - b**2
print(Q, a * b, Q.sum(), Q.is_leaf, a.grad_fn, Q.grad_fn.next_functions[0][0].name())
Q.backward(gradient=torch.ones(2), retain_graph=True)
Q.backward(torch.ones_like(Q))
print(18 * a**2 == a.grad, b.grad, Q.grad, Q.detach().requires_grad)
with torch.set_grad_enabled(False):
    print((a * 2).requires_grad, torch.is_grad_enabled())
    with torch.enable_grad():
        print((a * 2).requires_grad)
kept = a.data
a.data = a.data * 2
print(kept, a)
a.data = kept
print(torch.autograd.functional.jacobian(lambda u, v: u * v, (a, b)))
print(torch.autograd.functional.hessian(lambda u: (u**3).sum(), a))


class Legendre(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return scale * (5 * x**3 - 3 * x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * ctx.scale * (15 * x**2 - 3), None


class Halves(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.clamp(min=0), x.clamp(max=0)

    @staticmethod
    def backward(ctx, above, below):
        grad = above.clone()
        grad[ctx.saved_tensors[0] < 0] = 0
        return grad + below * (ctx.saved_tensors[0] < 0)


x = torch.linspace(-math.pi, math.pi, 50, dtype=torch.float)
c, d = torch.full((), -1.0, requires_grad=True), torch.full((), 0.3, requires_grad=True)
for _ in range(5):
    above, below = Halves.apply(c * Legendre.apply(d * x, 0.5))
    loss = (above + 0.9 * below - torch.sin(x)).pow(2).sum()
    loss.backward()
    with torch.no_grad():
        c -= 1e-4 * c.grad
        d -= 1e-4 * d.grad
        c.grad = d.grad = None
(slope,) = torch.autograd.grad(Legendre.apply(d, 0.5), d, create_graph=True)
results = [loss, c, d, slope, *torch.autograd.grad(slope, d), x.unsqueeze(-1).pow(torch.arange(3))]
point = torch.tensor([0.3, 0.7], dtype=torch.double, requires_grad=True)
results += [torch.autograd.gradcheck(Legendre.apply, (point, 0.5), eps=1e-6, atol=1e-4)]
