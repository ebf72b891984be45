import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_expit, logsumexp

from models.cafe import log_total_score
from models.training.objectives import without_seen
from tests.models.support import INTENTS, packed, random_model

ROWS = packed([5, 9, 3])
TARGETS = np.array([[9], [3], [0]], np.int32)
WEIGHTS = np.array([[0.5], [0.5], [0]], np.float32)


def task(targets, negatives, log_q):
    def candidates(ids):
        ids = np.asarray(ids, np.int32)
        return {"ids": ids, "intents": INTENTS[ids], "corrections": -log_q[ids]}

    return {"targets": candidates(targets), "negatives": candidates(negatives), "weights": WEIGHTS}


def expected_loss(loss, logits, targets, negatives, log_q):
    total = 0.0
    for query in (0, 1):
        row, target = logits[query], targets[query, 0]
        if loss == "binary":
            drawn = [negative for negative in negatives[query] if negative]
            total -= log_expit(row[target]) + np.mean(log_expit(-row[drawn]))
        elif loss == "softmax":
            total += logsumexp(row[negatives]) - row[target]
        else:
            total += logsumexp((row - log_q)[[target, *negatives]]) - (row - log_q)[target]
    return total / 2


@pytest.mark.parametrize("name", ["sasrec", "cafe"])
@pytest.mark.parametrize(
    ("loss", "items", "intents"),
    [
        ("binary", [[4, 8], [7, 0], [0, 0]], [[2], [4], [0]]),
        ("softmax", list(range(2, 30)), [2, 3, 4, 5]),
        ("sampled", [4, 4, 12, 20], [2, 2, 5]),
    ],
)
def test_losses_equal_numpy(name, loss, items, intents):
    model = random_model(name, loss=loss, intent_weight=0.3)
    log_q = np.log(np.linspace(0.01, 0.05, 30, dtype=np.float32)) * (loss == "sampled")
    tasks = {"item": task(TARGETS, items, log_q), "intent": task(INTENTS[TARGETS], intents, log_q)}
    query = model(ROWS)
    logits, expected = np.asarray(model.item_logits(query), np.float64), 0.0
    if name == "cafe":
        coarse = np.asarray(model.intent_logits(query), np.float64)
        expected = 0.3 * expected_loss(loss, coarse, INTENTS[TARGETS], intents, log_q[:6])
        if loss != "binary":
            logits = log_expit(coarse)[:, INTENTS] + log_expit(logits)
    expected += expected_loss(loss, logits, TARGETS, items, log_q)
    assert float(model.compute_loss(ROWS, tasks, query)) == pytest.approx(expected, rel=1e-5)


def test_only_a_querys_own_history_is_ruled_out_as_seen():
    rows = packed([5, 9], [3, 5])
    masked = without_seen(task(TARGETS, [9, 3, 5, 7], np.zeros(30, np.float32)), rows)
    ruled_out = np.asarray(masked["negatives"]["seen"])
    assert ruled_out.astype(int).tolist() == [
        [0, 0, 1, 0],
        [1, 0, 1, 0],
        [0, 1, 0, 0],
        [0, 1, 1, 0],
    ]


def test_seen_negatives_are_found_in_long_rows():
    random = np.random.default_rng(0)
    histories = [random.integers(2, 30, length) for length in (3, 40, 1, 31, 25)]
    negatives = np.arange(2, 30)
    masked = without_seen(task(TARGETS, negatives, np.zeros(30, np.float32)), packed(*histories))
    expected = [np.isin(negatives, own[: n + 1]) for own in histories for n in range(len(own))]
    np.testing.assert_array_equal(masked["negatives"]["seen"], expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_total_score_and_its_gradient_hold_for_low_scores_and_repeated_intents(compiled):
    coarse = np.float32([[-20, 0], [90, 3], [-200, -200]])
    fine = np.float32([[-15, -30, -16, -120], [90, 0, -15, -2], [-15, -15, -15, -15]])
    negatives = {"corrections": np.float32([0, 1, 2, 3]), "seen": np.arange(12).reshape(3, 4) == 5}

    @tf.function(jit_compile=compiled, autograph=False)
    def total_and_gradient(coarse, fine):
        with tf.GradientTape() as tape:
            tape.watch(fine)
            total = log_total_score(coarse, fine, negatives)
        return total[:, 0], tape.gradient(total, fine)

    total, gradient = total_and_gradient(coarse, fine)
    logits = np.tile(log_expit(coarse), 2) + log_expit(fine) + negatives["corrections"]
    logits[negatives["seen"]] = -np.inf
    expected = logsumexp(logits, axis=1)
    np.testing.assert_allclose(total[:2], expected[:2], rtol=1e-5)
    slopes = np.exp(logits - expected[:, None]) * expit(-fine)
    np.testing.assert_allclose(gradient[:2], slopes[:2], atol=1e-5)
    assert np.isfinite([total[2], *gradient[2]]).all()
