"""Attacks as jobs: one runs at a time, and the last few results are kept."""

import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Literal

from starlette.exceptions import HTTPException

from stegoctl.asr.results import AttackResult
from stegoctl.errors import StegoctlError
from stegoctl.progress import Progress
from stegoctl.results import Result

KEPT = 16


@dataclass
class Job(Result):
    id: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    state: Literal["queued", "running", "done", "cancelled", "failed"] = "queued"
    progress: Progress | None = None
    result: AttackResult | None = None
    error: str | None = None
    cancel: Event = field(default_factory=Event, repr=False)

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    def report(self, progress: Progress) -> None:
        self.progress = progress


class Jobs:
    """Use it from the event loop only; the runner touches nothing but its own job."""

    def __init__(self, most: int) -> None:
        self._most, self._runner = most, ThreadPoolExecutor(1, "attack")
        self._jobs: dict[str, Job] = {}

    def submit(self, work: Callable[[Job], AttackResult]) -> Job:
        finished = [job for job in self._jobs.values() if not job.active]
        if len(self._jobs) - len(finished) >= self._most:
            raise HTTPException(429, "the queue of attacks is full; try again later", {"Retry-After": "10"})
        for old in finished[:-KEPT]:
            del self._jobs[old.id]
        job = Job()
        self._jobs[job.id] = job
        self._runner.submit(_run, job, work)
        return job

    def find(self, name: str) -> Job:
        if name not in self._jobs:
            raise HTTPException(404, "there is no such attack")
        return self._jobs[name]

    def cancel_or_forget(self, name: str) -> Job:
        (job := self.find(name)).cancel.set()
        if not job.active:
            del self._jobs[name]
        return job

    def cancel_all(self) -> None:
        for job in self._jobs.values():
            job.cancel.set()


def _run(job: Job, work: Callable[[Job], AttackResult]) -> None:
    try:
        if not job.cancel.is_set():
            job.state = "running"
            job.result = work(job)
        job.state = "cancelled" if job.cancel.is_set() else "done"
    except Exception as error:  # No caller is left to raise it to.
        job.error, job.state = (str(error) if isinstance(error, StegoctlError) else type(error).__name__, "failed")
