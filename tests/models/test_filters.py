import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from models.ranking.filters import Filters
from models.ranking.top_k import NEVER, largest


@pytest.mark.parametrize("width", [30, 2048, 5003])
@pytest.mark.parametrize("levels", [1, 300, 10**6])
def test_largest_is_a_stable_sort(width, levels):
    values = np.random.default_rng(0).integers(levels, size=(3, width)).astype(np.float32)
    values[1, 5:] = NEVER
    values[2, -1] = 1e9
    specs = [tf.TensorSpec([None, width]), tf.TensorSpec([], tf.int32)]
    traced = tf.function(largest, specs, autograph=False)
    for k in (0, 1, 10, width // 2, width):
        expected = np.argsort(-values, axis=1, kind="stable")[:, :k]
        best, columns = traced(values, k)
        np.testing.assert_array_equal(np.where(best > NEVER, columns, expected), expected)
        np.testing.assert_array_equal(best, np.take_along_axis(values, expected, axis=1))


def rows_of(count):
    return st.lists(st.integers(0, count - 1), max_size=4).map(lambda row: np.int32([row]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.builds(Filters, rows_of(8), rows_of(8), rows_of(4)))
def test_filtering_a_few_items_agrees_with_filtering_all(filters):
    intents = np.int32([0, 1, 1, 2, 2, 3, 3, 3])
    everywhere = filters.apply(tf.zeros((1, 8)), intents, 4).numpy() > NEVER
    admitted = filters.admit(np.int32([range(2, 8)]), intents[None, 2:], 8)
    np.testing.assert_array_equal(admitted, everywhere[:, 2:])
