"""The two tutorial models beside hand-written NumPy, which makes the calls that a tutorial does."""

import statistics
import time
from dataclasses import dataclass

import numpy as np

from .harness import repeated, worker

RATE = 0.1


@dataclass(frozen=True)
class Fit:
    iterations: int
    tolerance = 1e-9

    @property
    def name(self):
        return f"LogisticRegression.fit, 400x2, {self.iterations:,} iterations"

    def data(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(400, 2))
        return x, (x.sum(1) + rng.normal(size=400) > 0).astype(int)

    def ours(self):
        from tinygrad_edu.models import LogisticRegression

        x, y = self.data()
        return repeated(lambda: LogisticRegression(RATE, self.iterations).fit(x, y).weights[0])

    def by_hand(self):
        x, y = self.data()

        def fit():
            weights, bias = np.zeros(2), 0.0
            for _ in range(self.iterations):
                guesses = _logistic(np.dot(x, weights) + bias)
                weights -= RATE * (np.dot(x.T, guesses - y) / len(y))
                bias -= RATE * (np.sum(guesses - y) / len(y))
            return weights[0]

        return repeated(fit)


@dataclass(frozen=True)
class Train:
    widths: tuple[int, int, int]
    earlier_calls: int = 0
    tolerance = 1e-9

    @property
    def name(self):
        when = f"after {self.earlier_calls:,} calls" if self.earlier_calls else "early on"
        return f"NeuralNetwork.train, {'-'.join(map(str, self.widths))}, {when}"

    def job(self, train, summary):
        job = repeated(train, *self.data()[:2], summary=summary)
        job(1 + self.earlier_calls)
        return job

    def data(self):
        rng, (inputs, hidden, outputs) = np.random.default_rng(0), self.widths
        weights = [rng.normal(0, 0.1, shape) for shape in [(hidden, inputs), (outputs, hidden)]]
        return rng.random(inputs), rng.random(outputs), *weights

    def ours(self):
        import tinygrad_edu as tg

        x, _, first, second = self.data()
        network = tg.models.NeuralNetwork(*self.widths, RATE, tg.sigmoid)
        network.hidden.weight.assign(first)
        network.output.weight.assign(second)
        return self.job(network.train, lambda _: float(network.query(x).sum()))

    def by_hand(self):
        x, _, first, second = self.data()

        def train(inputs, targets):
            inputs, targets = np.array(inputs, ndmin=2), np.array(targets, ndmin=2)
            hidden = _logistic(np.dot(inputs, first.T))
            output = _logistic(np.dot(hidden, second.T))
            output_slope = (output - targets) * output * (1 - output)
            hidden_slope = np.dot(output_slope, second) * hidden * (1 - hidden)
            np.subtract(second, RATE * np.dot(output_slope.T, hidden), out=second)
            np.subtract(first, RATE * np.dot(hidden_slope.T, inputs), out=first)

        def summed_outputs(_):
            return _logistic(second @ _logistic(first @ x)).sum()

        return self.job(train, summed_outputs)


def _logistic(z):
    return 1 / (1 + np.exp(-z))


def ours(case):
    return [case.ours()]


def by_hand(case):
    return [case.by_hand()]


CASES = [Fit(2000), Fit(20_000), Train((3, 3, 3)), Train((784, 100, 10))]
CASES += [Train((3, 3, 3), 60_000), Train((784, 100, 10), 20_000)]
CONTENDERS = {"ours": ours, "numpy": by_hand}


def cold_fit(case, rounds):
    """The first fit in a new process, once the imports are done."""
    times = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name, contender in CONTENDERS.items():
            with worker() as fresh:
                times[name].append(fresh.call(_first_call, contender, case))
    return {f"{case.name}, cold": {name: statistics.median(times[name]) for name in times}}


def _first_call(contender, case):
    [job] = contender(case)
    start = time.perf_counter()
    job(1)
    return time.perf_counter() - start
