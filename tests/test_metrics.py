import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy.stats import binomtest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from evenhand.evaluation.curves import areas, balancedness, chosen_rounds, in_minority
from evenhand.evaluation.metrics import evaluate, wilson_interval


def sample(classes):
    """Skilful predictions with many ties, in which the last of three classes is never chosen."""
    rng = np.random.default_rng(0)
    targets, groups = rng.integers(classes, size=400), rng.choice(["x", "y", "z"], 400)
    odds = rng.integers(1, 9, (400, classes)) + 3.3 * np.eye(classes)[targets]
    odds[:, 2:] /= 20
    names = np.array(list("abc"[:classes]))
    return names, targets, odds / odds.sum(axis=1, keepdims=True), groups


@pytest.mark.parametrize("classes", [2, 3])
def test_metrics_match_scikit_learn_and_fairlearn(classes):
    names, targets, probs, groups = sample(classes)
    scores, predicted = evaluate(names[targets], probs, names, groups), probs.argmax(axis=1)
    precision, _, f1, _ = reference.precision_recall_fscore_support(
        targets, predicted, zero_division=0
    )

    def by(features):
        return MetricFrame(
            metrics=reference.accuracy_score, y_true=targets, y_pred=predicted,
            sensitive_features=features,
        )  # fmt: skip

    subgroups = by(pd.DataFrame({"class": targets, "group": groups}))
    ranked = probs[:, 1] if classes == 2 else probs
    expected = {
        "accuracy": reference.accuracy_score(targets, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(targets, predicted),
        "worst_group_accuracy": subgroups.group_min(),
        "adjusted_accuracy": subgroups.by_group.mean(),
        "robust_accuracy": by(groups).group_min(),
        "average_precision": precision.mean(),
        "worst_precision": precision.min(),
        "average_f1": f1.mean(),
        "worst_f1": f1.min(),
        "auroc": reference.roc_auc_score(targets, ranked, multi_class="ovr"),
    }
    assert {name: getattr(scores, name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_ece_matches_scikit_learns_calibration_curve(classes):
    names, targets, _, _ = sample(classes)
    probs = np.random.default_rng(1).dirichlet(np.ones(classes), 400)
    event, confidence = targets == probs.argmax(axis=1), probs.max(axis=1)
    if classes == 2:
        event, confidence = targets == 1, probs[:, 1]
    observed, claimed = calibration_curve(event, confidence, n_bins=10)
    counts = np.histogram(confidence, np.linspace(0, 1, 11))[0]
    expected = np.average(np.abs(observed - claimed), weights=counts[counts > 0])
    assert evaluate(names[targets], probs, names, None).ece == pytest.approx(expected)


def test_unknown_and_absent_classes():
    probs = np.array([[0.9, 0.1], [0.2, 0.8]])
    unknown = evaluate(np.array(["a", "new"]), probs, ["a", "b"], None)
    assert (unknown.accuracy, unknown.worst_f1, unknown.average_precision) == (0.5, 0, 1 / 3)
    assert evaluate(np.array(["a", "a"]), probs, ["a", "b"], None).auroc is None


@pytest.mark.parametrize(("right", "items"), [(0, 10), (81, 263), (5, 5)])
def test_wilson_interval_matches_scipy(right, items):
    expected = binomtest(right, items).proportion_ci(method="wilson")
    assert wilson_interval(right, items) == pytest.approx(tuple(expected))


def test_areas_are_trapezoids_over_rounds():
    curve = np.linspace(0.2, 0.9, 16) ** 2
    results = pd.DataFrame({"strategy": "s", "seed": 0, "round": range(16), "accuracy": curve})
    for rounds, points in ((10, 11), (None, 16)):
        expected = reference.auc(range(points), curve[:points])
        assert areas(results, ["accuracy"], rounds).iloc[0, 0] == pytest.approx(expected)


def test_a_round_is_chosen_on_the_mean_curve_and_not_seed_by_seed():
    scores = [0.9, 0.8, 0.1, 0.1, 0.8, 0.9]
    results = pd.DataFrame(
        {"strategy": "s", "seed": [0] * 3 + [1] * 3, "round": [0, 1, 2] * 2, "score": scores}
    )
    assert chosen_rounds(results, "score")["round"].tolist() == [1, 1]


def test_balancedness_and_minorities_of_waterbirds():
    counts = np.array([[3498, 184], [56, 1057]])
    assert balancedness(counts) == pytest.approx(0.534, abs=1e-3)
    assert [balancedness(np.array(c)) for c in ([5] * 4, [5, 5, 0, 0], [9, 0])] == [1, 0.5, 0]
    assert in_minority(counts).tolist() == [[False, True], [True, False]]
