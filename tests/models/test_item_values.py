import numpy as np
import pytest

from models.ranking.sparse import ItemValues, Lookup


@pytest.mark.parametrize("item_count", [12, 10**6])
def test_a_lookup_sums_each_items_values_in_any_catalogue(item_count):
    random = np.random.default_rng(0)
    listed, items = (random.integers(12, size=(3, n), dtype=np.int32) for n in (9, 20))
    values = random.random((3, 9, 2), np.float32)
    expected = (items[:, :, None] == listed[:, None]) @ values
    found = Lookup(items, item_count)(ItemValues(listed, values))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
