import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.index.columns import CACHE_LINE_BYTES, ensure_capacity
from voxsieve_engine.index.top_k import TopK


@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 12), st.integers(1, 90), st.sampled_from([3, 10**6]))
def test_the_running_top_equals_a_full_sort(seed, query_count, top, block_size, value_count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(value_count, size=(query_count, rng.integers(1, 300))).astype("f")
    scores[rng.random(scores.shape) < 0.2] = -np.inf
    if seed % 3 == 0:
        scores.sort(axis=1)
    top_k = TopK(query_count, top)
    for columns in iter_blocks(scores.shape[1], block_size):
        top_k.add_scores(scores[:, columns], columns.start)
    for row, indexes, best in zip(scores, *top_k.collect_results(), strict=True):
        expected = [index for index in np.argsort(-row, kind="stable")[:top] if row[index] > -np.inf]
        assert indexes[best > -np.inf].tolist() == expected
        assert best[: len(expected)].tolist() == row[expected].tolist()


def test_a_column_keeps_its_rows_as_it_grows():
    column, values = np.empty((0, 33), np.int16), np.random.default_rng(0).integers(999, size=(200_000, 33))
    for block_size in iter_blocks(len(values), 7001):
        column = ensure_capacity(column, np.arange(block_size.start, block_size.stop))
        assert column.ctypes.data % CACHE_LINE_BYTES == 0
        column[block_size] = values[block_size]
    assert (column[: len(values)] == values).all()
    assert not column[len(values) :].any()
