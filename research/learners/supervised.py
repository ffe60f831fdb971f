"""`Supervised`: any Flax model, trained on labels by gradient descent."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array

from research import losses
from research.config.keys import Key, name_of
from research.data import text
from research.data.split import Split
from research.errors import InputError
from research.learners import STAGES, base, class_weights, next_token, objectives, pretrained
from research.learners.base import Criterion, Metrics, Weights
from research.learners.class_weights import ClassWeight
from research.learners.descent import Descent
from research.models import MODELS, batch_norm
from research.models.activations import features, sown

_CLASSES = ("classify", text.TASK)
# A fit that misses its own training targets by this many times their spread has diverged.
_WILD = 100
# The output that is just what the model returns, such as logits.
_RAW = "model/outputs"


class State(NamedTuple):
    params: dict[str, Any]  # "model", and "log_sigma" if the loss learns it
    collections: dict[str, Any]  # the model's other variables, such as BatchNorm's averages
    optimizer: optax.OptState


class Batch(NamedTuple):
    x: Array
    y: Array
    weights: Array | None


@STAGES.register
@dataclasses.dataclass(frozen=True)
class Supervised(Descent):
    """Minimises the mean of `loss` plus (weight_decay / 2) Σ W².

    Regression targets are standardised for training, so losses are in those units. Predictions
    and `rmse` are in the data's own. On text, every step of a window is classified, and the
    prediction is for the step after the last.
    """

    model: Annotated[Any, Key("the network", parts=MODELS)] = "mlp"
    loss: Annotated[
        Any, Key("logistic to classify, squared_error to regress", parts=objectives.LOSSES)
    ] = None
    class_weight: ClassWeight = "none"
    label_smoothing: Annotated[
        float,
        Key(
            "share of the target spread over all classes",
            traced=True,
            at_least=0,
            below=1,
            when=lambda self: self.loss is not None and self.loss.is_cross_entropy,
        ),
    ] = 0.0
    layer: Annotated[
        str | None, Key("the named activation that a later stage gets; none is the last")
    ] = None

    tasks = ("classify", "regress", text.TASK)
    highlights = ("test_perplexity",)

    def bind(self, data: Split) -> Self:
        base.require_classes(data)
        class_weights.resolve(self.class_weight, _by_example(data))
        if getattr(self.model, "standardise", False) and self.external_arrays() is not None:
            pretrained.require_unit_pixels(self.data, data)
        declared = self.model.__dataclass_fields__
        filled = {"outputs": data.outputs}
        if data.task == text.TASK:
            if self.train.accumulate > 1:
                raise InputError("train.accumulate does not apply to text; lower train.batch_size")
            if "tokens" not in declared or self.after is not None:
                raise InputError(
                    f"the data is running text, which model {name_of(self.model)} cannot predict"
                    + (" from an earlier stage; set after=none" if self.after else "; use rnn")
                )
            filled["tokens"] = True
        if self.data.padded and self.after is None:
            if self.data.augment:
                raise InputError("data.augment needs images, not sequences; set it to none")
            filled["padded"] = True
        filled = {name: value for name, value in filled.items() if name in declared}
        return dataclasses.replace(
            super().bind(data),
            model=self.model.clone(**filled) if filled else self.model,
            loss=objectives.for_task(self.loss, _by_example(data).task),
        )

    def external_arrays(self) -> Any:
        return self.model.pretrained() if hasattr(self.model, "pretrained") else None

    def share(self, data: Split) -> dict[str, Array]:
        if data.task != "regress":
            return {}
        spread = data.y.std(axis=0)
        return {"target_mean": data.y.mean(axis=0), "target_std": jnp.where(spread > 0, spread, 1)}

    def init(self, key: Array, data: Split) -> State:
        x = jnp.zeros((2, *data.shape), data.dtype)
        outputs, variables = self.model.init_with_output(key, x, False)
        needed = [*(data.shape if data.task == text.TASK else ()), data.outputs]
        if getattr(outputs, "shape", None) != (2, *needed):
            found = list(outputs.shape[1:]) if hasattr(outputs, "shape") else type(outputs).__name__
            raise InputError(
                f"model {name_of(self.model)} returns {found} for each row, but the data needs "
                f"{needed}; give it a field `outputs: int`, which is filled in from the "
                "data, and end it with nn.Dense(self.outputs)"
            )
        collections = _overlay(
            {k: v for k, v in variables.items() if k != "auxiliary"}, data.external
        )
        params = {"model": collections.pop("params")}
        if self.loss.learns_sigma:
            params["log_sigma"] = jnp.zeros(data.outputs)
        return State(params, collections, self.begin(params))

    def batch(self, key: Array, index: Array, data: Split) -> Batch:
        x, y = self.train.batch(key, index, data, self.data.augment)
        y, weights = next_token.examples(y) if data.task == text.TASK else (y, 1.0)
        if (by_class := class_weights.resolve(self.class_weight, _by_example(data))) is not None:
            weights = weights * jnp.asarray(by_class)[y]
        return Batch(
            x, _standardise(y, data.shared), weights if isinstance(weights, Array) else None
        )

    def step(self, state: State, key: Array, batch: Batch) -> tuple[State, Metrics]:
        def mean_loss(params: Any, key: Array, batch: Batch, kept: Any) -> tuple[Array, Any]:
            variables = {"params": params["model"], **kept}
            with batch_norm.refusing_one_value():
                outputs, collections = self.model.apply(
                    variables, batch.x, True, rngs=key, mutable=[*kept, "auxiliary"]
                )
            heads = [(1.0, outputs), *sown(collections.pop("auxiliary", {})).values()]
            total = sum(w * self._losses(params, head, batch.y, smooth=True) for w, head in heads)
            weights = 1.0 if batch.weights is None else batch.weights
            return jnp.mean(weights * total), dict(collections)

        params, optimizer, loss, collections = self.descend(
            mean_loss, state.params, state.optimizer, key, batch, state.collections
        )
        return State(params, collections, optimizer), {"loss": loss}

    def weights(self, state: State, data: Split) -> Weights:
        learned = dict(state.params)
        return {"variables": {"params": learned.pop("model"), **state.collections}, **learned}

    def group_weights(self, data: Split) -> Weights:
        return data.shared

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        outputs, seen = self._forward(weights, x)
        last = outputs[:, -1] if self.data.task == text.TASK else outputs
        return self._interpret(weights, last) | features(seen, self.layer) | {_RAW: outputs}

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        predicted = self.predict(weights, x)
        outputs = predicted[_RAW] if _RAW in predicted else self._forward(weights, x)[0]
        if self.data.task != text.TASK:
            return self._scores(weights, outputs, y) | base.passing_on(predicted)
        outputs, labels = outputs.reshape(y.size, -1), next_token.examples(y)[0]
        scores = self._scores(weights, outputs, labels)
        if self.loss.logits:
            scores["cross_entropy"] = losses.softmax_cross_entropy(outputs, labels)
        return next_token.totals(scores, y) | base.passing_on(predicted)

    def summarise(self, values: Mapping[str, np.ndarray], split: Split) -> dict[str, float]:
        if split.task == text.TASK:
            return next_token.summarise(values)
        return super().summarise(values, split)

    def criterion(self, data: Split) -> Criterion:
        return Criterion("loss") if data.task == text.TASK else super().criterion(data)

    def has_blown_up(self, metrics: Mapping[str, Any], splits: Mapping[str, Split]) -> bool:
        """Judges by the predictions, since a learned σ keeps the loss small however wild."""
        if "train_rmse" not in metrics:
            return False
        # Targets that never vary are taken to have a spread of 1, as in `share`.
        spread = np.sqrt(np.var(splits["train"].y, axis=0).mean()) or 1
        return not metrics["train_rmse"] <= _WILD * spread

    def facts(self, state: State, data: Split) -> dict[str, Any]:
        return {"parameters": optax.tree.size(state.params)}

    def _forward(self, weights: Weights, x: Array) -> tuple[Array, Any]:
        """The model's outputs, and the activations that it names."""
        return self.model.apply(weights["variables"], x, False, mutable="intermediates")

    def _scores(self, weights: Weights, outputs: Array, y: Array) -> Metrics:
        errors = base.errors(self._interpret(weights, outputs)["prediction"], y)
        if self.data.task in _CLASSES and outputs.shape[-1] > 5:
            rivals = outputs >= jnp.take_along_axis(outputs, y[..., None], axis=-1)
            errors["top5_error"] = rivals.sum(axis=-1) > 5
        return errors | {"loss": self._losses(weights, outputs, _standardise(y, weights))}

    def _interpret(self, weights: Weights, outputs: Array) -> dict[str, Array]:
        if self.data.task in _CLASSES:
            probabilities = {"probabilities": jax.nn.softmax(outputs)} if self.loss.logits else {}
            return {"prediction": outputs.argmax(axis=-1), **probabilities}
        found = {"prediction": outputs * weights["target_std"] + weights["target_mean"]}
        if self.loss.learns_sigma:
            sigma = jnp.exp(weights["log_sigma"]) * weights["target_std"]
            found["sigma"] = jnp.broadcast_to(sigma, outputs.shape)
        return found

    def _losses(
        self, params: dict[str, Any], outputs: Array, y: Array, smooth: bool = False
    ) -> Array:
        outputs = outputs.reshape(len(y), -1)  # a text's steps are examples
        if smooth and self.loss.is_cross_entropy:
            return self.loss(outputs, y, jnp.asarray(self.label_smoothing))
        return self.loss(outputs, y, *([params["log_sigma"]] if self.loss.learns_sigma else []))


def _by_example(data: Split) -> Split:
    """The split as losses and class weights see it: predicting text is classifying."""
    return data.replace(task="classify") if data.task == text.TASK else data


def _overlay(variables: dict[str, Any], pretrained: Any) -> dict[str, Any]:
    """Puts pretrained variables over fresh ones, except a head for other classes."""
    if not isinstance(pretrained, dict):
        return variables
    flat = traverse_util.flatten_dict(variables)
    for path, array in traverse_util.flatten_dict(pretrained).items():
        if path in flat and flat[path].shape == array.shape:
            flat[path] = array.astype(flat[path].dtype)
        elif "head" not in path:
            raise InputError(
                f"the pretrained {'/'.join(path)} does not fit the model; check its keys"
            )
    return traverse_util.unflatten_dict(flat)


def _standardise(y: Array, targets: Weights) -> Array:
    if "target_mean" not in targets:
        return y
    return (y - targets["target_mean"]) / targets["target_std"]
