"""Train both models, check their gradients, and write their graphs to the current folder."""

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu.models import LogisticRegression, NeuralNetwork

tg.manual_seed(0)


def check_and_draw(model, inputs, targets, path):
    print(" ", tg.gradcheck(lambda: model.loss(inputs, targets), wrt=model.parameters()))
    model.zero_grad()
    loss = model.loss(inputs, targets)
    loss.backward()
    tg.draw(loss, path, names={"loss": loss})
    print(f"  wrote {path}")


X, y = make_classification(500, 2, n_redundant=0, n_clusters_per_class=1, random_state=42)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=42)
model = LogisticRegression(learning_rate=0.1, n_iterations=2000).fit(X_train, y_train)
print("Logistic regression on two clouds of points")
print(f"  train accuracy {model.score(X_train, y_train):.4f}")
print(f"  test accuracy {model.score(X_test, y_test):.4f}")
check_and_draw(model, X_train, y_train, "logistic_regression.svg")

X, y = load_digits(return_X_y=True)
X = 0.01 + 0.99 * X / 16
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=42)
targets = 0.01 + 0.98 * np.eye(10)[y_train]
network = NeuralNetwork(64, 100, 10, learning_rate=0.1, activation_function=tg.relu)
for _ in range(5):
    for image, target in zip(X_train, targets, strict=True):
        network.train(image, target)
print("A 64-100-10 ReLU network on handwritten digits")
print(f"  train accuracy {np.mean(network.query(X_train).argmax(0) == y_train):.4f}")
print(f"  test accuracy {np.mean(network.query(X_test).argmax(0) == y_test):.4f}")
check_and_draw(network, X_train[0], targets[0], "neural_network.svg")

np.ravel(tg.plot_activations())[0].figure.savefig("activations.png")
print("The four activations and their derivatives\n  wrote activations.png")
