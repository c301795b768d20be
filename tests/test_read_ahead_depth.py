"""Reading more than one item ahead, as CDC reads its log."""

import itertools
from contextlib import closing
from threading import Event, current_thread

import pytest

from airflow_streams_provider.engines.pipeline import read_ahead


@pytest.mark.parametrize("depth", [1, 2])
def test_it_reads_as_far_ahead_as_it_is_told_and_closes_on_the_reading_thread(depth):
    fetched, threads, is_ahead = [], [], Event()

    def endless():
        try:
            for number in itertools.count():
                fetched.append(number)
                if number == depth:
                    is_ahead.set()
                yield number
        finally:
            threads.append(current_thread())

    with closing(read_ahead(endless(), depth=depth)) as items:
        assert next(items) == 0
        assert is_ahead.wait(10)
    assert fetched == list(range(depth + 1))
    assert len(threads) == 1
    assert threads[0] is not current_thread()
    assert not threads[0].is_alive()


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_an_error_comes_after_the_items_before_it(depth):
    def failing():
        yield from (1, 2)
        raise OSError("lost")

    items = read_ahead(failing(), depth=depth)
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(OSError, match="lost"):
        next(items)


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_it_ends_with_its_items(depth):
    assert list(read_ahead(iter(range(3)), depth=depth)) == [0, 1, 2]
