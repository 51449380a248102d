import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import clone, datasets
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_edu as tg
from tinygrad_edu import estimators, nn, optim
from tinygrad_edu.estimators import Classifier, Regressor
from tinygrad_edu.models import DivergenceError
from tinygrad_edu.randomness import get_rng_state

X, y = datasets.load_wine(return_X_y=True)


def with_dropout(n_features, n_outputs, width=16):
    return nn.Sequential(
        nn.Linear(n_features, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(0.2),
        nn.Linear(width, n_outputs),
    )  # fmt: skip


def probabilities(seed, inputs=X, labels=y):
    classifier = Classifier(with_dropout, epochs=10, batch_size=59, random_state=seed)
    return classifier.fit(inputs, labels).predict_proba(inputs)


@parametrize_with_checks([Classifier(), Regressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kind", "data", "least"),
    [
        (Classifier, (X, y), 0.95),
        (Classifier, datasets.load_breast_cancer(return_X_y=True), 0.96),
        (Regressor, datasets.load_diabetes(return_X_y=True, scaled=False), 0.43),
    ],
)
def test_defaults_on_unscaled_data(kind, data, least):
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(kind(random_state=0), *data, cv=folds).mean() > least


def test_a_parallel_search_equals_a_serial_one():
    pipeline = make_pipeline(PCA(8), Classifier(epochs=10, random_state=0))
    grid = {
        "classifier__module__hidden_layer_sizes": [(), (16, 16)],
        "classifier__lr": [1e-6, 0.03],
    }
    a, b = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (a, b)))
    assert b.best_params_["classifier__lr"] == 0.03
    assert len(set(b.cv_results_["mean_test_score"])) > 2


def test_random_state_holds_under_threads_and_leaves_the_global_stream():
    before = get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(probabilities, range(4)))
    np.testing.assert_array_equal(threaded, [*map(probabilities, range(4))])
    assert not np.array_equal(threaded[0], threaded[1])
    np.testing.assert_array_equal(get_rng_state(), before)


def test_without_random_state_manual_seed_decides():
    tg.manual_seed(0)
    first, second = probabilities(None), probabilities(None)
    tg.manual_seed(0)
    with tg.no_grad():
        np.testing.assert_array_equal(probabilities(None), first)
    assert not np.array_equal(first, second)


def test_forms_of_data_give_one_result(monkeypatch):
    expected = probabilities(0)
    monkeypatch.setattr(estimators, "_BLOCK", 1000)
    names = pd.Series(np.array(["a", "b", "c"])[y], dtype="category")
    frame = pd.DataFrame(X).add_prefix("x")
    for data in [
        (frame, names),
        (X.tolist(), y * 2 - 1),
        (sparse.coo_array(X), y),
        (tg.Tensor(X), y),
    ]:
        np.testing.assert_allclose(probabilities(0, *data), expected, atol=1e-6)


def test_regression_keeps_the_shape_and_units_of_its_targets():
    x = np.linspace(0, 1e4, 50)[:, None]
    for target in (1e9 + x[:, 0], -x * 1e-9, np.hstack([x, 5 - x * 1e3])):
        regressor = Regressor(random_state=0).fit(x, target)
        assert regressor.predict(x).shape == target.shape
        assert regressor.score(x, target) > 0.99


def test_forms_of_module():
    class Net(nn.Module):
        def __init__(self, width=4, activation=nn.Tanh):
            self.layers = nn.Sequential(nn.Linear(13, width), activation(), nn.Linear(width, 3))

        def forward(self, x):
            return self.layers(x)

    given = nn.Linear(13, 3, dtype=np.float32)
    start = given.weight.tolist()
    sgd = partial(optim.SGD, momentum=0.9)
    for module in (nn.Linear, Net, lambda: Net(8), lambda a=1, b=1: nn.Linear(13, 3), given):
        assert (
            Classifier(module, optimizer=sgd, epochs=40, random_state=0).fit(X, y).score(X, y) > 0.9
        )
    assert given.weight.tolist() == start


def test_float32_stays_float32_and_pickles():
    inputs = X.astype(np.float32)
    classifier = pickle.loads(pickle.dumps(Classifier(epochs=3).fit(inputs, y)))
    assert classifier.predict_proba(inputs).dtype == np.float32
    assert len(classifier.loss_curve_) == classifier.n_iter_ == 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(lambda: nn.Linear(13, 5)), r"\(2, 3\).*\(2, 5\)"),
        (Classifier(lambda a, b: nn.Sequential(nn.Linear(a, b), nn.Softmax(1))), "raw scores"),
        (Classifier(lambda a, b: None), "nn.Module"),
        (Classifier(epochs=0), "epochs"),
        (Regressor(optimizer=optim.SGD, lr=10, standardize=False), "lower lr"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_nothing(estimator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_a_module_gets_its_own_tensor_and_runs_once_a_step():
    calls = []

    class Scaling(nn.Linear):
        def forward(self, x):
            calls.append(self.training)  # jit refuses this, so training falls back
            x /= 255
            return super().forward(x.tanh())

    X, y = np.full((8, 2), 255.0), [0, 1] * 4
    Classifier(Scaling, standardize=False, epochs=5).fit(X, y).predict(X)
    assert (X == 255).all()
    assert sum(calls) == 5


@pytest.mark.parametrize("options", [{"lr": 10}, {"lr": 3}, {"lr": 10, "epochs": 1}])
def test_a_loss_that_runs_away_but_stays_finite_is_an_error(options):
    with pytest.raises(DivergenceError, match=f"lower lr from {options['lr']}"):
        Regressor(random_state=0, **options).fit(*datasets.load_diabetes(return_X_y=True))
    with pytest.raises(DivergenceError, match="lower lr"):
        Classifier(random_state=0, **{"epochs": 3, **options}).fit(X, y)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize(
    ("inputs", "targets", "name"),
    [
        (X, np.ma.masked_equal([-999, *y[1:]], -999), "y"),
        (X, [np.nan, *np.array(["a", "b", "c"])[y[1:]].tolist()], "y"),
        (X, [None, *y[1:]], "y"),
        (X, np.array([None, *y[1:]])[:, None], "y"),
        (X, pd.Series([None, *y[1:]], dtype="Int64"), "y"),
        (np.ma.masked_array(X, np.arange(X.size) == 5), y, "X"),
    ],
)
def test_missing_values_are_refused_by_name(kind, inputs, targets, name):
    with pytest.raises(ValueError, match=rf"1 missing value.* in {name}, the first in row 0"):
        kind().fit(inputs, targets)


def test_get_params_has_what_set_params_set():
    classifier = Classifier(with_dropout).set_params(module__width=8)
    assert classifier.get_params()["module__width"] == 8
    assert make_pipeline(clone(classifier)).get_params()["classifier__module__width"] == 8
    assert Classifier().set_params(**classifier.get_params()).module_params == {"width": 8}
