import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu.models import DivergenceError, LogisticRegression, NotFittedError, TrainingWarning

X, X_test, y, y_test = train_test_split(
    *make_classification(
        500, 2, n_informative=2, n_redundant=0, n_clusters_per_class=1, random_state=42
    ),
    test_size=0.2,
    random_state=42,
)
FRAME = pd.DataFrame(X, columns=["height", "width"])
SPELLINGS = {
    "booleans": y == 1,
    "signs": 2 * y - 1,
    "floats": y + 0.5,
    "text": np.array(["cat", "狗"])[y],
    "bytes": np.array([b"a", b"b"])[y],
    "list of text": [["no", "yes"][i] for i in y],
    "mixed list": [[0, "one"][i] for i in y],
    "column": y[:, None],
    "series": pd.Series(y).map({0: "no", 1: "yes"}),
    "categories": pd.Series(y).map({0: "no", 1: "yes"}).astype("category"),
    "frame": pd.DataFrame({"label": y}),
    "tensor": tg.Tensor(y),
}


def fitted(X=X, y=y):
    return LogisticRegression(n_iterations=30).fit(X, y)


def test_the_tutorials_figures():
    model = LogisticRegression(learning_rate=0.1, n_iterations=2000).fit(X, y)
    assert (model.score(X, y), model.score(X_test, y_test)) == (0.875, 0.88)
    np.testing.assert_allclose(model.weights, [0.518467044762, 2.423028416914], rtol=1e-11)
    assert float(model.bias) == pytest.approx(-0.905268361413, rel=1e-11)
    assert len(model.loss_history) == 2000
    assert model.loss_history[0] == pytest.approx(np.log(2))
    assert model.predict_proba(X_test).shape == (100,)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_two_labels_work_and_are_saved(spelling, tmp_path):
    labels, plain = SPELLINGS[spelling], fitted()
    model, loaded = fitted(y=labels), LogisticRegression()
    tg.save(model.state_dict(), tmp_path / "model.safetensors")
    loaded.load_state_dict(tg.load(tmp_path / "model.safetensors"))
    given = np.array(labels, object).reshape(-1)
    expected = given[[y.argmin(), y.argmax()]][plain.predict(X)]
    for each in (model, loaded):
        assert each.predict(X).tolist() == expected.tolist()
        assert each.predict(X).dtype == model.predict(X).dtype
        assert each.score(X, labels) == plain.score(X, y)


@pytest.mark.parametrize("data", [X.tolist(), FRAME, FRAME.convert_dtypes(), tg.Tensor(X)])
def test_features_as_people_hold_them(data):
    np.testing.assert_allclose(fitted(data).predict_proba(data), fitted().predict_proba(X))


def test_labels_may_be_a_list_of_tensors():
    assert fitted(y=[*tg.Tensor(y)]).loss_history == fitted().loss_history


def test_a_flat_list_is_one_feature_or_one_sample():
    assert fitted(X[:, 1]).score(X[:, 1], y) == fitted(X[:, 1:]).score(X[:, 1:], y)
    np.testing.assert_allclose(fitted().predict_proba(X[3]), fitted().predict_proba(X[3:4]))


def test_columns_go_by_name_even_after_loading():
    model, swapped = LogisticRegression(), FRAME[["width", "height"]]
    model.load_state_dict(fitted(FRAME).state_dict())
    np.testing.assert_allclose(model.predict_proba(swapped), fitted().predict_proba(X))
    np.testing.assert_allclose(model.predict_proba(swapped.iloc[0]), fitted().predict_proba(X[0]))
    assert model.score(swapped, y) == fitted().score(X, y)
    with pytest.raises(ValueError, match=r"missing \['width'\], unexpected \['depth'\]"):
        model.predict(FRAME.rename(columns={"width": "depth"}))


def test_a_single_column_goes_by_name_too():
    named = FRAME.set_axis([f"row {i}" for i in range(400)])
    for model in (fitted(named[["width"]]), fitted(named["width"])):
        expected = fitted(X[:, 1]).predict_proba(X[:, 1])
        for same in (named["width"], named["width"][:1], named[["width"]].iloc[0], X[:, 1]):
            np.testing.assert_allclose(model.predict_proba(same), expected[: len(same)])
        for other in (named["height"], named[["height"]], FRAME[["height"]].iloc[0]):
            with pytest.raises(ValueError, match=r"missing \['width'\], unexpected \['height'\]"):
                model.predict(other)


def test_the_graph_shows_the_sigmoid(tmp_path):
    model = fitted()
    for scale in (1, 1000):
        tg.draw(model.loss(scale * X, y), tmp_path / "graph.svg")
        picture = (tmp_path / "graph.svg").read_text("utf-8")
        assert all(f">{op}<" in picture for op in ("matmul", "add", "sigmoid"))


def test_threshold():
    model = fitted()
    assert model.predict(X, threshold=0.7).tolist() == (model.predict_proba(X) >= 0.7).tolist()
    with pytest.raises(ValueError, match=r"from 0 to 1, but is 70"):
        model.predict(X, 70)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (np.where(X[0, 0] == X, np.nan, X), y, "1 NaN value.* 1 of 400 rows"),
        (np.where(X[0, 0] == X, np.inf, X), y, "1 infinite value"),
        (FRAME.convert_dtypes().shift(2), y, "4 NaN value"),
        (FRAME.assign(name="a"), y, "in X, found text"),
        (X, y[:-1], "X has 400 sample.* y has 399"),
        (X, np.arange(400) % 3, "2 classes, but found 3"),
        (X, np.ones(400), "2 classes, but found 1"),
        (X, [np.nan, *y[1:]], "1 missing label"),
        (X, [np.nan, *["a"] * 399], "1 missing label"),
        (X, [None, pd.NA, *y[2:]], "2 missing label"),
        (X, np.ma.masked_array(y, np.arange(400) < 3), "3 missing label"),
        (np.ma.masked_array(X, X > 2), y, "masked"),
        (X, np.eye(2)[y], r"shape \(400, 2\)"),
        (X[:0], y[:0], "0 samples"),
        (X[:, :, None], y, r"shape \(400, 2, 1\)"),
    ],
)
def test_a_failed_fit_names_the_cause_and_changes_nothing(data, labels, message):
    model = fitted(y=2 * y - 1)
    before = dict(vars(model))
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(data, labels)
    assert all(item is before[name] for name, item in vars(model).items())


def test_wrong_questions():
    with pytest.raises(NotFittedError, match="call fit"):
        LogisticRegression().predict(X)
    with pytest.raises(ValueError, match="expects 2 features a sample, but found 3"):
        fitted().predict(np.ones((5, 3)))
    with pytest.raises(ValueError, match="such as -1, are not the classes"):
        fitted().score(X, 2 * y - 1)
    with pytest.raises(ValueError, match="learning_rate"):
        LogisticRegression(learning_rate=-1)
    with pytest.raises(TypeError, match="n_iterations"):
        LogisticRegression(n_iterations=2.5)


def test_divergence_names_the_rate():
    with pytest.warns(TrainingWarning, match="learning_rate=0.1"):
        fitted(1000 * X)
    model = fitted()
    with pytest.raises(DivergenceError, match=r"learning_rate=0\.1"):
        model.fit(1e200 * X, y == 1)
    assert model.predict(X).dtype == y.dtype
    assert model.weights.tolist() == fitted().weights.tolist()


def test_a_refit_starts_afresh_at_the_current_rate():
    model = fitted(np.c_[X, X], y == 0)
    model.learning_rate = 0.5
    assert model.fit(X, y).loss_history == LogisticRegression(0.5, 30).fit(X, y).loss_history


def test_a_failed_load_changes_nothing():
    model, state = LogisticRegression(), fitted().state_dict()
    with pytest.raises(ValueError, match="bias"):
        model.load_state_dict({**state, "bias": np.zeros(3)})
    assert model.weights is None and model.classes is None


def test_copies_and_gradients():
    model = fitted()
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert clone.score(X, y) == model.score(X, y)
    model.zero_grad()
    model.loss(X, y).backward()
    np.testing.assert_allclose(model.weights.grad, (model.predict_proba(X) - y) @ X / len(y))
