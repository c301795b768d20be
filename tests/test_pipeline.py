"""The helpers that overlap reading with writing: order, bounded look-ahead, and what a failure stops."""

import threading
import time
from contextlib import closing
from itertools import count

import pytest

from airflow_streams_provider import StreamError
from airflow_streams_provider.engines.pipeline import read_ahead, stream_behind, write_behind

DEADLINE_SECONDS = 10  # for what must happen
PAUSE_SECONDS = 0.05  # for what must not


class Broken(Exception):
    pass


class Source:
    """Yields the numbers from 0, and notes how far it was read and on which threads."""

    def __init__(self, length=None, *, fails=False):
        self.fetched = 0
        self.threads = set()
        self.closed = False
        self.items = self._items(count() if length is None else range(length), fails)

    def _items(self, numbers, fails):
        try:
            for number in numbers:
                self.threads.add(threading.current_thread())
                self.fetched += 1
                yield number
            if fails:
                raise Broken("source")
        finally:
            self.threads.add(threading.current_thread())
            self.closed = True

    def stops_at(self, fetched):
        """Whether it is read that far, and no further."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self.fetched < fetched and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(PAUSE_SECONDS)
        return self.fetched == fetched


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("streams")] == []


@pytest.mark.parametrize("items", [[], [None], [0, None, "", 3], list(range(200))])
def test_each_helper_passes_on_every_item_in_order(items):
    assert list(read_ahead(iter(items))) == items
    assert list(write_behind(lambda item: item, items)) == items
    assert stream_behind(list, items, queued=2) == items


def test_read_ahead_fetches_one_item_while_the_caller_works():
    source = Source()
    with closing(read_ahead(source.items)) as items:
        assert next(items) == 0
        assert source.stops_at(2)
        assert next(items) == 1
        assert source.stops_at(3)


def test_read_ahead_gives_the_items_before_a_failure_and_then_its_error():
    items = read_ahead(Source(2, fails=True).items)
    assert [next(items), next(items)] == [0, 1]
    with pytest.raises(Broken, match="source"):
        next(items)


def test_closing_read_ahead_closes_the_source_on_the_thread_that_read_it():
    source = Source()
    with closing(read_ahead(source.items)) as items:
        next(items)
    assert source.closed
    (thread,) = source.threads
    assert thread is not threading.current_thread()


def test_write_behind_reads_on_the_calling_thread_and_writes_on_another():
    source = Source(5)
    (writer,) = set(write_behind(lambda _: threading.current_thread(), source.items))
    assert source.threads == {threading.current_thread()}
    assert writer is not threading.current_thread()


def test_write_behind_keeps_the_order_when_a_later_write_ends_first():
    second_is_written = threading.Event()

    def write(item):
        if item == 0:
            assert second_is_written.wait(DEADLINE_SECONDS)
        second_is_written.set()
        return item

    assert list(write_behind(write, range(6), threads=2)) == list(range(6))


@pytest.mark.parametrize("threads", [1, 3])
def test_write_behind_fetches_one_item_more_than_it_has_threads(threads):
    source = Source(10)

    def write(item):
        if item == 0:
            assert source.stops_at(threads + 1)

    assert len(list(write_behind(write, source.items, threads=threads))) == 10


def test_write_behind_writes_nothing_after_a_failed_write():
    source, written = Source(), []

    def write(item):
        if item == 2:
            assert source.stops_at(4)  # so the next item is waiting already
            raise Broken("target")
        written.append(item)

    with pytest.raises(Broken, match="target"):
        list(write_behind(write, source.items))
    assert (written, source.fetched) == ([0, 1], 4)


@pytest.mark.parametrize("failing", range(4))
def test_write_behind_raises_the_error_of_whichever_thread_failed(failing):
    def write(item):
        if item == failing:
            raise Broken("target")

    with pytest.raises(Broken, match="target"):
        list(write_behind(write, count(), threads=3))


@pytest.mark.parametrize("ending", ["source fails", "caller closes"])
def test_write_behind_waits_for_the_write_that_is_under_way(ending):
    started, written = threading.Event(), []

    def write(item):
        if item == 1:
            started.set()
            time.sleep(PAUSE_SECONDS)
        written.append(item)

    results = write_behind(write, Source(2, fails=True).items)
    next(results)
    assert started.wait(DEADLINE_SECONDS)
    if ending == "caller closes":
        results.close()
    else:
        with pytest.raises(Broken, match="source"):
            next(results)
    assert written == [0, 1]


def test_stream_behind_reads_on_the_calling_thread_and_no_further_than_its_queue_holds():
    source = Source(10)

    def consume(items):
        first = next(items)
        assert source.stops_at(5)  # one is taken, three are queued, and one waits for room
        return [first, *items]

    assert stream_behind(consume, source.items, queued=3) == list(range(10))
    assert source.threads == {threading.current_thread()}


def test_stream_behind_stops_reading_when_the_writer_fails():
    source = Source()

    def consume(items):
        next(items)
        raise Broken("target")

    with pytest.raises(Broken, match="target"):
        stream_behind(consume, source.items, queued=2)
    assert source.fetched <= 4


def test_stream_behind_raises_a_failure_after_the_last_item():
    def consume(items):
        list(items)
        raise Broken("target")

    with pytest.raises(Broken, match="target"):
        stream_behind(consume, range(3), queued=2)


def test_stream_behind_never_lets_the_writer_take_a_failed_source_for_a_whole_one():
    outcomes = []

    def consume(items):
        try:
            list(items)
            outcomes.append("complete")
        except StreamError:
            outcomes.append("failed")

    with pytest.raises(Broken, match="source"):
        stream_behind(consume, Source(3, fails=True).items, queued=2)
    assert outcomes == ["failed"]
