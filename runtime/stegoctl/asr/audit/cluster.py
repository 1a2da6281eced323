"""Spreading clips over a Ray cluster, with one model in each worker."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from stegoctl.asr.audit.plan import Plan
from stegoctl.asr.audit.worker import Record, Worker
from stegoctl.errors import InputError, StegoctlError, first_line, needs_extra
from stegoctl.progress import Monitor

RETRIES = 3
Job = tuple[str, tuple[str, bytes, str | None]]  # A key, and the arguments of `Worker.audit`.
_loaded: list[tuple[tuple[Plan, str, int], Worker]] = []


def _audit(
    setup: tuple[Plan, str, int], arguments: tuple[str, bytes, str | None]
) -> tuple[Record, dict[str, bytes]] | StegoctlError:
    """Runs in a worker process, which keeps its model from one clip to the next."""
    try:
        if not _loaded or _loaded[0][0] != setup:
            _loaded[:] = [(setup, Worker(*setup))]
        return _loaded[0][1].audit(*arguments)
    except StegoctlError as error:
        return error


def on_cluster(
    address: str, jobs: Iterable[Job], plan: Plan, device: str, threads: int, monitor: Monitor
) -> Iterator[tuple[str, Record, dict[str, bytes]]]:
    """Results as they finish. Ray gives a killed worker's clip to another."""
    with needs_extra("ray", "--ray"):
        import ray
    ours = not ray.is_initialized()
    try:
        ray.init(
            address,
            ignore_reinit_error=True,
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            include_dashboard=False,
        )
    except (ConnectionError, ValueError) as error:
        raise InputError(f"there is no Ray cluster at {address}: {first_line(error)}") from error
    try:
        gpus = int(device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_audit)
        if threads > (cores := ray.cluster_resources().get("CPU", 0)):
            raise InputError(f"the cluster has {cores:g} cores, fewer than --threads {threads}")
        running: dict[Any, tuple[str, str]] = {}
        waiting = iter(jobs)
        while True:
            while len(running) < 2 * cores / threads and (job := next(waiting, None)):
                running[task.remote((plan, device, threads), job[1])] = job[0], job[1][0]
            if not running:
                return
            monitor("auditing", 0, 1)
            for ready in ray.wait(list(running), timeout=1)[0]:
                key, name = running.pop(ready)
                try:
                    outcome = ray.get(ready)
                except ray.exceptions.RayError as error:
                    outcome = {"name": name, "error": f"{name}: its worker failed: {first_line(error)}"}, {}
                if isinstance(outcome, StegoctlError):
                    raise outcome
                yield key, outcome[0], outcome[1]
    finally:
        if ours:
            ray.shutdown()
