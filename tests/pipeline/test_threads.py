from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from pipeline.evaluation.rankers import traced

LARGE = 2**24  # Four such arrays pass the size at which TensorFlow starts to save memory.


class OneCase:
    kind, anchors, users = "next", None, np.ones(1, int)

    def __len__(self):
        return 1

    def history(self):
        return {"items": np.ones((1, 1), np.int32)}


def test_threads_can_call_a_graph_that_sums_arrays_as_long_as_a_huge_catalogue():
    @traced
    def total(asked):
        values = tf.fill([LARGE], tf.cast(asked.k[0], "float32"))
        return tf.reduce_max(tf.add_n([tf.abs(values), tf.square(values), tf.sign(values)]))

    with ThreadPoolExecutor(3) as pool:
        totals = list(pool.map(lambda k: float(total(OneCase(), k)), range(1, 7)))
    assert totals == [k + k * k + 1 for k in range(1, 7)]
