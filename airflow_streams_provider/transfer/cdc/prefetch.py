"""Reads ahead on another thread, so that decoding overlaps with the target's work."""

from collections.abc import Generator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Generator[T]) -> Generator[T]:
    """`items` must never end, and must yield often, since that is when it can be stopped."""
    ready: Queue[T | BaseException] = Queue(1)
    stop = Event()

    def read() -> None:
        try:
            with closing(items):
                for item in items:
                    if stop.is_set():
                        return
                    ready.put(item)
        except BaseException as error:
            ready.put(error)

    reader = Thread(target=read, name="streams-log", daemon=True)
    reader.start()
    try:
        while not isinstance(item := ready.get(), BaseException):
            yield item
        raise item
    finally:
        stop.set()
        while reader.is_alive():
            with suppress(Empty):
                ready.get(timeout=0.01)
