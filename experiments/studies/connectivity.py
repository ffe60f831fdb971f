"""Per parameter, convolution beats local connections, and all but the smallest of those beat dense.

    ablax run connectivity

After LeCun (1989), on 3,000 MNIST digits of 14 × 14. The first two have two 3 × 3 layers with
pooling, and the dense network has one hidden layer. Local connections were expected to beat dense
ones at every size. At the smallest, where they can afford only one map in the first layer, eight
seeds cannot tell the two apart, so that claim is missed. It costs a minute of CPU time a seed.
"""

from functools import partial

from research import Data, Experiment, Supervised, Train
from research.analyses import connections
from research.claims import Lower
from research.models.cnn import CNN
from research.models.mlp import MLP

data = Data("mnist", image_size=14, limit=3000, val_fraction=0.03)
network = partial(Supervised, data, train=Train(steps=750, batch_size=32))

# About 3,300, 8,200 and 23,600 parameters.
SHARED, LOCAL, DENSE = "convolution.model.features", "local.model.features", "dense.model.hidden"
sizes: dict[str, list] = {
    SHARED: [(4, 16), (10, 32), (32, 52)],
    LOCAL: [(1, 2), (2, 4), (4, 8)],
    DENSE: [(16,), (40,), (114,)],
}
rates: dict[str, list] = {
    "convolution.optimizer.lr": [0.01, 0.02, 0.04],
    "local.optimizer.lr": [0.02, 0.04, 0.08],
    "dense.optimizer.lr": [0.01, 0.02, 0.04],
}

experiment = Experiment(
    {
        "convolution": network(CNN(hidden=())),
        "local": network(CNN(hidden=(), connectivity="local")),
        "dense": network(MLP(init_="he")),
    },
    axes=sizes | rates,
    seeds=8,
    tune=list(rates),
    quick={key: values[:1] for key, values in (sizes | rates).items()} | {"data.image_size": None},
    claims=[
        Lower("test_error", {better: ours}, than={worse: theirs})
        for better, worse in [(SHARED, LOCAL), (LOCAL, DENSE)]
        for ours, theirs in zip(sizes[better], sizes[worse], strict=True)
    ],
    figures=[
        connections.per_parameter,
        partial(connections.filters_at_work, where={"learner": "convolution"}),
        partial(connections.receptive_fields, where={"learner": "convolution"}),
    ],
)
