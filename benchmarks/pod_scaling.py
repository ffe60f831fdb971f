"""Where ResNet-50 stops scaling on a pod, worked out from its compiled step. It runs no step.

python benchmarks/pod_scaling.py
"""

import concurrent.futures
import dataclasses
import math
import re

import jax
import numpy as np

DEVICES, ROWS = 4, 8
# bfloat16 FLOP/s, and bytes/s that a chip can send over all its links, from Google's pages.
CHIPS = {"v5e": (197e12, 200e9), "v5p": (459e12, 600e9), "v6e": (918e12, 400e9)}
BUSY = 0.4  # assumed share of the peak that convolutions reach
LATENCY = 1e-6  # assumed seconds for each hop of an exchange


def costs() -> tuple[float, list[int]]:
    """FLOPs for each image, and the bytes of each exchange in a step."""
    jax.config.update("jax_num_cpu_devices", DEVICES)
    from research import Data, Experiment, Supervised, Train
    from research.config import sweep
    from research.engine import placement, resolving
    from research.engine.program import Program
    from research.engine.study import lanes_of
    from research.models.resnet import ResNet

    images = np.zeros((1000, 224, 224, 3), np.uint8), np.arange(1000)
    data = Data(images, task="classify", val_fraction=0, test_fraction=0)
    train = Train(batch_size=DEVICES * ROWS)
    learner = Supervised(data, ResNet(50), optimizer="momentum", train=train)
    resolved = resolving.resolve(Experiment(learner), sweep.Request())
    (group,) = resolved.groups
    placed = dataclasses.replace(placement.place(group, 1, DEVICES), form="plain")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        program = Program(group.info, placed, lanes_of(resolved.members), pool)
    step = program.compiled["advance"].result()
    exchanges = re.findall(r"= (.*?) (all-\w+|reduce-scatter|collective-\w+)\(", step.as_text())
    shapes = [re.findall(r"\[([\d,]*)\]", result) for result, _ in exchanges]
    sizes = [sum(4 * math.prod(map(int, re.findall(r"\d+", s))) for s in one) for one in shapes]
    return step.cost_analysis()["flops"] / ROWS, sizes


def main() -> None:
    flops, sizes = costs()
    print(f"{flops / 1e9:.1f} GFLOP an image; {len(sizes)} exchanges, {sum(sizes) / 1e6:.1f} MB\n")
    print("| chip | least images a chip, of 64 | chips at batch 1,024 | at 8,192 |")
    print("| --- | ---: | ---: | ---: |")
    for chip, (peak, link) in CHIPS.items():
        image = flops / (BUSY * peak)

        def exchange(chips: int, link: float = link) -> float:
            """An all-reduce sends each byte twice, and crosses a square torus there and back."""
            return 2 * sum(sizes) / link + len(sizes) * 2 * math.sqrt(chips) * LATENCY

        most = [
            max(n for n in (2**k for k in range(14)) if batch / n * image >= exchange(n))
            for batch in (1024, 8192)
        ]
        print(f"| {chip} | {exchange(64) / image:.0f} | {most[0]} | {most[1]} |")


if __name__ == "__main__":
    main()
