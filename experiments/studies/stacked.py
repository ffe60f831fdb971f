"""Stacked autoencoders reach UFLDL's accuracies on MNIST, before and after fine-tuning.

    ablax run stacked

Source: the UFLDL tutorial's exercises (Ng et al.), which get 92.6% by softmax on the pixels, 87.7%
on two layers that were trained without labels, and 97.6% once all are fine-tuned. As there, every
network takes 400 L-BFGS iterations, and fine-tuning decays the softmax layer's weights alone.
Unlike there, softmax is solved to convergence, and gains a bias in fine-tuning.
It costs four or five minutes a seed on two cores.
"""

from research import Autoencoder, Data, Experiment, Linear, Train
from research.analyses import published
from research.claims import Lower
from research.learners.fine_tune import FineTune
from research.models.autoencoder import Dense

data = Data("mnist", val_fraction=0)
first = Autoencoder(model=Dense(hidden=(200,)), rho=0.1, beta=3, weight_decay=3e-3)
second = Autoencoder(model=Dense(hidden=(200,)), rho=0.1, beta=3, weight_decay=3e-3, after=first)
pretrained = Linear(data, l2=3e-3, bias=False, after=second)
errors = {"softmax": "7.4%", "pretrained": "12.3%", "fine_tuned": "2.4%"}

experiment = Experiment(
    {
        "softmax": Linear(data, l2=1e-4, bias=False),
        "pretrained": pretrained,
        "fine_tuned": FineTune(
            data, after=pretrained, optimizer="lbfgs", train=Train(epochs=400), head_decay=3e-3
        ),
    },
    seeds=4,
    quick={"after." * depth + "model.hidden": (16,) for depth in (1, 2, 3)},
    claims=[
        *published.ceilings(errors),
        Lower("test_error", {"learner": "fine_tuned"}, than={"learner": "pretrained"}),
    ],
    figures=[published.beside(errors)],
)
