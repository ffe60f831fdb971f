"""PyTorch's time per member-step, in each of its forms. Compiling is left out."""

import functools
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

import torch
from cases import Case
from harness import Timing, best_of
from stepping import REPEATS, describe
from torch import Tensor

from peers import torch_training
from peers.torch_training import CORES, DEVICE, LBFGS_ITERATIONS, Adversarial, Training

_ALL_READY: Any = None


def time(case: Case, steps: int, form: list[str], members: int) -> Timing:
    """`form` has any of "compiled", "per core", "graphs" and "streams".

    Several `members` run under vmap, or with "streams" as separate networks.
    """
    global _ALL_READY
    own = functools.partial(_time, case, steps, form)
    if "per core" not in form:
        return own(members)
    _ALL_READY = multiprocessing.get_context("fork").Barrier(CORES, timeout=120)
    timings = torch_training.per_core(own, [members] * CORES)
    return timings[0]._replace(seconds=1 / sum(1 / timing.seconds for timing in timings))


def _time(case: Case, steps: int, form: list[str], members: int) -> Timing:
    torch.manual_seed(0)
    kind = Adversarial if case["experiment"] == "gan" else Training
    make = functools.partial(
        kind, case, torch_training.load(case)["train"], compiled="compiled" in form
    )
    training = (
        Streams([make([1e-3]) for _ in range(members)])
        if "streams" in form
        else make([1e-3] * members)
    )
    batches, per_call = training.batches(), LBFGS_ITERATIONS if training.is_lbfgs else 1
    step = graphed(training.step, next(batches)) if "graphs" in form else training.step
    calls, losses = max(1, steps // per_call), []

    def loop() -> None:
        for _ in range(calls):
            loss = step(next(batches))
        losses.append(float(loss))  # which waits for a GPU

    loop()
    if _ALL_READY:
        _ALL_READY.wait()
    seconds = best_of(REPEATS, loop) / (calls * per_call * members)
    peak = torch.cuda.max_memory_allocated() / 1e9 if DEVICE == "cuda" else None
    return Timing(seconds, describe(training.size, losses[-1]), peak=peak)


class Streams:
    """Separate members, each on a CUDA stream of its own, so that their small kernels overlap.

    Compiled, and captured in one graph, this is PyTorch's fastest form for a sweep of CNNs.
    """

    is_lbfgs = False

    def __init__(self, members: list[Training]):
        self._members, self.size = members, members[0].size
        self._device = torch.get_device_module(DEVICE)  # whose streams do nothing on a CPU
        self._streams = [self._device.Stream() for _ in members]

    def batches(self) -> Iterator[Tensor]:
        return self._members[0].batches(len(self._members))

    def step(self, rows: Tensor) -> Tensor:
        main = self._device.current_stream()
        for member, stream, own in zip(self._members, self._streams, rows, strict=True):
            stream.wait_stream(main)
            with self._device.stream(stream):
                loss = member.step(own)
        for stream in self._streams:
            main.wait_stream(stream)
        return loss


def graphed(step: Callable[[Tensor], Tensor], rows: Tensor) -> Callable[[Tensor], Tensor]:
    """The whole step as one CUDA graph: gathering the batch, both passes and the update.

    A graph replays on fixed addresses, so each batch's rows are copied into one buffer. A CPU has
    no graphs, and there the step itself reads that buffer.
    """
    buffer = rows.contiguous().clone()
    if DEVICE == "cpu":
        return lambda rows: step(buffer.copy_(rows))
    # Steps on a side stream make the optimiser's state and let cuDNN choose, as a capture may not.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(buffer)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(buffer)  # it drops the gradients first, so new ones come from the graph's pool

    def replay(rows: Tensor) -> Tensor:
        buffer.copy_(rows)
        graph.replay()
        return loss

    return replay
