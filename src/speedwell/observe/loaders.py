"""Watches PyTorch's DataLoaders: where each is built, with what, and where and how often it is iterated."""

import contextlib
import functools
import importlib
import itertools
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from speedwell.observe.checkpoint import Checkpoint, Store
from speedwell.observe.program import user_path

Place = tuple[str, str, int]
"""A file, a function and a line."""

_MOST_DATASETS = 4


@dataclass
class Feed:
    """One dataset that was loaded from one site."""

    loader: Any
    checkpoint: Checkpoint
    """Of the constructor's `arguments` and `options`, and of the variables that lead to it, at the first pass."""
    passes: int = 0


@dataclass
class Site:
    """A call of `DataLoader` in the user's code."""

    path: str
    end: tuple[int, int]
    """The line and column at which the call ends."""
    feeds: dict[int, Feed] = field(default_factory=dict)
    items: Counter[Place] = field(default_factory=Counter)
    """How many items the passes that began at each place were to give."""
    passes: int = 0


class LoaderWatch:
    """Imports PyTorch, so it is only for a program that is known to do so."""

    def __init__(self, store: Store) -> None:
        self.sites: dict[object, Site] = {}
        self._store, self._process = store, os.getpid()
        self._class = loader_class = importlib.import_module("torch.utils.data").DataLoader
        self._originals = build, iterate = loader_class.__init__, loader_class.__iter__

        @functools.wraps(build)
        def building(loader: Any, *arguments: Any, **options: Any) -> None:
            build(loader, *arguments, **options)
            if type(loader) is loader_class:
                self._built(loader, sys._getframe(1), {"arguments": arguments, "options": options})

        @functools.wraps(iterate)
        def iterating(loader: Any) -> Any:
            if loader in self._births and os.getpid() == self._process:
                with contextlib.suppress(Exception):  # an odd object of the user's must not stop the program
                    self._iterated(loader, sys._getframe(1))
            return iterate(loader)

        self._births: WeakKeyDictionary[Any, tuple[Site, dict[str, Any], dict[str, Any]]] = WeakKeyDictionary()
        loader_class.__init__, loader_class.__iter__ = building, iterating

    def close(self) -> None:
        self._class.__init__, self._class.__iter__ = self._originals

    def _built(self, loader: Any, frame: FrameType, values: dict[str, Any]) -> None:
        code = frame.f_code
        _, line, _, column = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
        if (path := user_path(code.co_filename)) and line and column:
            site = self.sites.setdefault((path, line, column), Site(path, (line, column)))
            # A function that imports what it needs reaches `DataLoader` through a local variable.
            modules = {
                name: value for name, value in frame.f_locals.items() if value is self._class or type(value) is type(os)
            }
            values |= modules if frame.f_locals is not frame.f_globals else {}
            self._births[loader] = site, values, frame.f_globals

    def _iterated(self, loader: Any, caller: FrameType) -> None:
        site, values, namespace = self._births[loader]
        frame: FrameType | None = caller
        while frame and not user_path(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            place = user_path(frame.f_code.co_filename) or "", frame.f_code.co_qualname, frame.f_lineno
            site.items[place] += len(loader) * (loader.batch_size or 1)
        site.passes += 1
        if id(loader.dataset) not in site.feeds and len(site.feeds) < _MOST_DATASETS:
            site.feeds[id(loader.dataset)] = Feed(loader, Checkpoint(values, namespace, (), self._store))
        if feed := site.feeds.get(id(loader.dataset)):
            feed.passes += 1
