"""`map_unordered` with real worker processes."""

import os
from functools import partial

import pytest

from clforge.process.pool import map_unordered
from tests.building import wait_until


def get_pid_after_rendezvous(directory, item):
    """Returns only once two processes have called it, so one of them is a worker."""
    (directory / str(os.getpid())).touch()
    wait_until(lambda: len(list(directory.iterdir())) == 2)
    return item, os.getpid()


def exit_if_worker(directory, parent_pid, item):
    get_pid_after_rendezvous(directory, item)
    if os.getpid() != parent_pid:
        os._exit(1)
    return item


def test_map_unordered_shares_items_with_a_worker(tmp_path):
    results = dict(map_unordered(partial(get_pid_after_rendezvous, tmp_path), "abcd", 2))
    assert [results[index][0] for index in range(4)] == list("abcd")
    assert len({pid for _, pid in results.values()}) == 2


def test_map_unordered_repeats_the_item_of_a_dead_worker(tmp_path):
    results = map_unordered(partial(exit_if_worker, tmp_path, os.getpid()), "abc", 2)
    assert sorted(results) == list(enumerate("abc"))


def test_map_unordered_raises_the_exception_of_the_function():
    with pytest.raises(ValueError, match="invalid literal"):
        list(map_unordered(int, ["1", "x"], 2))
