"""Binds learners to their data and traces them into groups, each distinct program once."""

import dataclasses
from collections.abc import Hashable

import jax
import numpy as np

from research import keys
from research.data import text
from research.engine import files
from research.engine import outline as outline_
from research.engine.datasets import Datasets, Part, Sketch
from research.engine.groups import Group, Member, digest, stack_lanes
from research.engine.outline import Outline
from research.engine.settings import Setting
from research.errors import InputError, blame
from research.learners import STAGES
from research.learners.base import Learner


class Resolver:
    def __init__(self, plain: bool) -> None:
        self._plain = plain
        self.datasets = Datasets()
        self._outlines: dict[Hashable, Outline] = {}
        self._untied: dict[Hashable, Group] = {}
        self._groups: dict[Hashable, Group] = {}

    def bind(self, learner: Learner, part: Part) -> Learner:
        """Fits each stage in turn to the shapes that it will see."""
        sketch, first = self.datasets.sketch(learner, part), learner
        while isinstance(first.after, Learner):
            first = first.after
        data = dataclasses.replace(
            sketch.data, augment=learner.data.augment, is_batched=first.draws_batches
        )
        if data.augment and data.is_batched and len(sketch.train.shape) != 3:
            raise InputError("data.augment needs images, and these rows are not; set it to none")
        learner = dataclasses.replace(learner, data=data)
        if learner.after is not None:
            if not isinstance(learner.after, Learner):
                raise InputError(f"after must be a learner, such as PCA(), not {learner.after!r}")
            after = self.bind(dataclasses.replace(learner.after, data=learner.data), part)
            learner = dataclasses.replace(learner, after=after)
        _require_task(learner, sketch)
        with blame(f"{keys.name_of(learner)} does not fit this data"):
            return learner.bind(self._sketch(learner, part).train)

    def members(self, setting: Setting, seeds: int) -> list[Member]:
        """Seed by seed, and for each, fold by fold."""
        data, found = setting.learner.data, []
        stages = {Part(): _stages(setting)}
        for seed in range(seeds):
            for fold in range(data.folds or 1):
                part = Part(fold, seed if data.is_drawn else 0)
                if part not in stages:
                    stages[part] = _stages(Setting.of(setting.name, self.bind(setting.asked, part)))
                found.append(self._member(stages[part], seed, part))
        return found

    def _member(self, stages: list[tuple[Setting, str]], seed: int, part: Part) -> Member:
        *earlier, (setting, values) = stages
        seed = seed if setting.learner.is_random else 0
        group = self._group(setting, part, self._member(earlier, seed, part) if earlier else None)
        fold = part.fold if setting.learner.data.folds else None
        address = digest(values, seed) if fold is None else digest(values, seed, fold)
        # The letter keeps a spreadsheet from reading an id such as 12e45 as a number.
        id_ = "m" + digest(address, group.sketch.digest, group.code)[:14]
        return Member(id_, address, setting, seed, fold, group)

    def _group(self, setting: Setting, part: Part, upstream: Member | None) -> Group:
        key = (setting.signature, part, upstream and upstream.id)
        if key not in self._groups:
            group = self._untie(setting, part)
            if upstream:
                sketch = group.sketch._replace(digest=digest(group.sketch.digest, upstream.id))
                group = dataclasses.replace(group, sketch=sketch, upstream=upstream)
            self._groups[key] = group
        return self._groups[key]

    def _sketch(self, learner: Learner, part: Part) -> Sketch:
        sketch = self.datasets.sketch(learner, part)
        if learner.after is None:
            return sketch
        stages = [stage for stage, _ in _stages(Setting.of("", learner.after))]
        if learner.continues:
            return sketch.with_given([self._untie(s, part).outline.weights for s in stages])
        shape = self._untie(stages[-1], part).outline.features
        if shape is None:
            raise InputError(
                f"{keys.name_of(learner.after)} gives no features for a later stage; "
                f"choose from {', '.join(STAGES.by_name())}"
            )
        return sketch.with_features(shape)

    def _untie(self, setting: Setting, part: Part) -> Group:
        """The setting's group, not yet tied to a member of its earlier stage."""
        key = (setting.signature, part)
        if key not in self._untied:
            self._untied[key] = self._trace(setting, self._sketch(setting.learner, part))
        return self._untied[key]

    def _trace(self, setting: Setting, sketch: Sketch) -> Group:
        learner = dataclasses.replace(setting.learner, after=None)
        blank = {key: None for key, field, _ in keys.walk(learner, unused=True) if field.key.traced}
        traced = {
            key: np.dtype(np.int32 if isinstance(value, int) else learner.dtype)
            for key, field, value in keys.walk(learner)
            if field.key.traced and value is not None
        }
        template = keys.replace(learner, blank)
        if (given := template.given()) is not None:
            content = files.sha256(files.flatten({"given": given}), sketch.digest)
            sketch = sketch.with_given(given)._replace(digest=content)
        leaves, structure = jax.tree.flatten(sketch.train)
        key = (setting.signature, structure, *leaves)
        if key not in self._outlines:
            self._outlines[key] = _outline(template, traced, setting, sketch)
        if template.budget(sketch.train).patience and "val" not in sketch.splits:
            raise InputError("patience needs validation rows; set data.val_fraction above 0")
        return Group(template, traced, sketch, self._outlines[key], None, self._plain)


def _stages(setting: Setting) -> list[tuple[Setting, str]]:
    """The settings of its earlier stages and itself, each with a hash of its values."""
    values = {key: value for key, value in setting.values.items() if key not in setting.neutral}
    after = setting.learner.after
    earlier = _stages(Setting.of("", after)) if after else []
    return [*earlier, (setting, digest(keys.name_of(setting.learner), values))]


def _outline(
    template: Learner, traced: dict[str, np.dtype], setting: Setting, sketch: Sketch
) -> Outline:
    values = setting.values
    name = f"model {values['model']}" if "model" in values else keys.name_of(template)
    with blame(
        f"{name} cannot train on rows of shape {list(sketch.train.shape)}",
        "Fix the code, or change the model or the data (data.source, data.image_size).",
    ):
        lane = jax.tree.map(lambda stacked: stacked[0], stack_lanes(traced, [setting], [0]))
        return outline_.outline(template, lane, sketch.train)


def _require_task(learner: Learner, sketch: Sketch) -> None:
    if (task := sketch.train.task) in learner.tasks:
        return
    problem = {
        "unlabelled": "needs labels, and the data has none; set data.target for a table, give "
        "arrays named x and y, or put images in a folder for each class",
        text.TASK: "cannot predict running text, which is what this file holds; use rnn",
    }.get(task, f"cannot {task}, which is this data's task; pick another method, or set data.task")
    notes = sketch.notes[-1:] if task == "unlabelled" else ()
    raise InputError("\n".join([f"{keys.name_of(learner)} {problem}", *notes]))
