"""`gradcheck` catches a slip in a popular hand-written update for a three-layer network.

The tutorial sends the output error back to the hidden layer as it is. The chain rule first
multiplies it by the slope of the output sigmoid. The network often learns all the same, so the
slip is easy to miss.
"""

import numpy as np

import tinygrad_edu as tg

rng = np.random.default_rng(0)
x, target = rng.uniform(size=3), np.array([0.99, 0.01, 0.01])
weights = rng.uniform(-0.5, 0.5, (2, 3, 3))


def forward(w_hidden, w_output):
    hidden = tg.sigmoid(w_hidden @ x)
    return hidden, tg.sigmoid(w_output @ hidden)


def loss(w_hidden, w_output):
    return np.sum((forward(w_hidden, w_output)[1] - target) ** 2) / 2


def by_hand(w_hidden, w_output, *, as_in_tutorial):
    hidden, output = forward(w_hidden, w_output)
    error = output - target
    delta = error * output * (1 - output)
    sent_back = w_output.T @ (error if as_in_tutorial else delta)
    return np.outer(sent_back * hidden * (1 - hidden), x), np.outer(delta, hidden)


print("The tutorial's update:")
try:
    tg.gradcheck(loss, *weights, gradient=lambda *w: by_hand(*w, as_in_tutorial=True))
except tg.GradientError as error:
    print(error)

print("\nWith the output sigmoid's slope:")
print(tg.gradcheck(loss, *weights, gradient=lambda *w: by_hand(*w, as_in_tutorial=False)))
