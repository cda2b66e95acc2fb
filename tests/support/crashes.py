"""Killing a job, for real, just before a chosen write."""

import multiprocessing
import os
import signal
import sys
from functools import partial
from itertools import count

import pytest

from replaylake.lake.tables import delta
from replaylake.runtime.storage.local import LocalStore
from replaylake.runtime.storage.s3 import S3Store

IS_THOROUGH = os.environ.get("TEST_THOROUGH") == "true"

# The fork server imports the product once and never uses deltalake, which makes forking safe.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "tests.support.preloaded"])

WRITES = [
    *((LocalStore, name) for name in ("write", "create", "swap", "delete", "delete_unchanged")),
    (LocalStore, "write_temporary"),
    *((S3Store, name) for name in ("write", "swap", "delete", "delete_unchanged")),
    (delta, "commit"),
]


def after_each_kill(lake, job, every=1):
    """Yield a copy of the lake for each write of `job(url, now)`, with the job killed there.

    Unless the run is thorough, only `every` nth write is tried, and on S3 every thirteenth.
    """
    usual = count(1, every) if isinstance(lake.store, LocalStore) else count(4, 13)
    for step in count(1) if IS_THOROUGH else usual:
        copy = lake.copy(f"killed-{step}")
        if not killed_at(step, job, copy.url, copy.now):
            assert step > 10, "the job hardly wrote anything"
            return
        print(f"killed before write {step}")
        yield copy


def killed_at(step, job, *arguments):
    """Run `job(*arguments)` in another process. Say whether it had as many as `step` writes."""
    return _was_killed(_die_before_write, step, job, arguments)


def killed_in_file_operation(step, job, *arguments, in_fences=True):
    """In a folder, a write dies with its draft on disk, and a sweep between two files."""
    return _was_killed(partial(_die_in_file_operation, in_fences), step, job, arguments)


def _was_killed(arm, step, job, arguments):
    process = _processes.Process(target=_run, args=(arm, step, job, arguments, dict(os.environ)))
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        pytest.fail(f"the job failed by itself, with status {process.exitcode}")
    return process.exitcode != 0


def _run(arm, step, job, arguments, environment):
    os.environ.update(environment)
    writes = count(1)

    def note_write():
        if next(writes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    arm(note_write)
    job(*arguments)


def _die_before_write(note_write, writes=WRITES):
    def dying(write):
        def wrapper(*args, **kwargs):
            note_write()
            return write(*args, **kwargs)

        return wrapper

    for owner, name in writes:
        setattr(owner, name, dying(getattr(owner, name)))


def _die_in_file_operation(in_fences, note_write):
    commit = delta.commit

    def dying_commit(store, table, swap, *numbers):
        if in_fences or swap.add or swap.remove:
            note_write()
        return commit(store, table, swap, *numbers)

    def watch(event, arguments):
        if event in ("os.rename", "os.link", "os.remove") and os.path.lexists(arguments[0]):
            note_write()

    _die_before_write(note_write, [write for write in WRITES if write[0] is S3Store])
    delta.commit = dying_commit
    sys.addaudithook(watch)
