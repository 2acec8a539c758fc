"""Provides a bounded LRU cache. It uses only the standard library, since workers import it too."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Drops the least recently used values once the total weight of all values exceeds `capacity`."""

    def __init__(self, capacity: int, weight: Callable[[Value], int] = lambda value: 1) -> None:
        self._capacity, self._weight, self._load = capacity, weight, 0
        self._items: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def put(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            if key in self._items:
                self._load -= self._weight(self._items.pop(key))
            self._items[key] = value
            self._load += self._weight(value)
            while self._load > self._capacity and len(self._items) > 1:
                self._load -= self._weight(self._items.popitem(last=False)[1])
        return value

    def fetch(self, key: Hashable, make: Callable[[], Value]) -> Value:
        known = self.get(key)
        return self.put(key, make()) if known is None else known
