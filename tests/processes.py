"""Polling for the state of other processes."""

import time

import psutil


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} seconds"
        time.sleep(0.01)
    return result


def assert_terminated(processes):
    def is_terminated(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_terminated, processes)), timeout_seconds=20)
