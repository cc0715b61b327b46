import pytest
from joblib import parallel_config

from qdiff._parallel import blocks, map_shards


def test_blocks_cover_the_range():
    assert blocks(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert blocks(0, 2) == []


@pytest.mark.parametrize("n_jobs", [None, 1, 3])
def test_order_is_kept_and_shards_are_drawn_only_as_needed(n_jobs):
    drawn = []
    shards = ((drawn.append(i) or i, 2) for i in range(200))
    with parallel_config(backend="threading"):
        results = map_shards(pow, shards, n_jobs)
        assert next(results) == 0
        assert len(drawn) <= 24
        assert list(results) == [i**2 for i in range(1, 200)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_backend_that_cannot_return_a_generator():
    """Ray's backend is built on this one."""
    with parallel_config(backend="multiprocessing"):
        assert list(map_shards(pow, ((i, 2) for i in range(40)), 2)) == [i**2 for i in range(40)]
