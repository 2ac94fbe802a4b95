"""What the peers share: the description of a workload, and the ways to time it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy

Answer = dict[str, Any]


@dataclass
class Job:
    """The Go command's type of this name explains the fields."""

    folder: str
    device: str
    threads: int
    twin: str
    shape: dict[str, Any]
    optimizer: str
    rate: float
    mixed: bool
    stream: bool
    fed: bool
    integers: bool
    calls: int
    samples: int


class Side(ABC):
    """One way to run a job. The constructor puts the weights on the device, and makes no call."""

    job: Job
    batches: int

    @abstractmethod
    def call(self, batch: int) -> object:
        """Starts one call."""

    @abstractmethod
    def read(self, result: object) -> numpy.ndarray:
        """Waits for the result of a call and brings it to the host."""

    @abstractmethod
    def wait(self) -> None:
        """Waits for the calls so far."""

    def peak(self) -> Answer:
        """Returns the most bytes that tensors have taken on a GPU, or zero if that is unknown."""
        return {"bytes": 0}

    def start(self, limit: float) -> Answer:
        """Makes the first calls, or those that begin within limit seconds, and reads each result."""
        seconds: list[float] = []
        values: list[float] = []
        while len(seconds) < self.job.calls and (not self.job.stream or sum(seconds) < limit):
            begin = time.perf_counter()
            result = self.read(self.call(len(seconds) % self.batches))
            seconds.append(time.perf_counter() - begin)
            if not numpy.isfinite(result).all():
                raise ArithmeticError(f"the result of call {len(seconds)} is not finite")
            values += result.ravel()[:: result.size // self.job.samples | 1].tolist()
        return {"seconds": seconds, "values": values}

    def time(self, repeats: int) -> Answer:
        begin = time.perf_counter()
        for _ in range(repeats):
            self.call(0)
        self.wait()
        return {"seconds": [(time.perf_counter() - begin) / repeats]}
