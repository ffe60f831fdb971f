"""What is committed for a wave. docs/workdir.md describes the fields."""

from collections.abc import Mapping
from typing import Any

from research import keys
from research.engine import origins
from research.engine.groups import Group, Member, digest
from research.engine.loop import Outcome


def build(
    group: Group, outcomes: Mapping[Member, Outcome], width: int, command: int
) -> dict[str, Any]:
    """A record that has no weights yet."""
    return {
        "id": digest([member.id for member in outcomes], command),
        "command": command,
        "method": keys.name_of(group.template),
        "width": width,
        "data": group.sketch.digest,
        "rows": group.sketch.rows_digest,
        "code": group.code,
        "after": group.upstream and group.upstream.id,
        "reads_features": bool(group.upstream) and not group.template.continues,
        "criterion": group.template.criterion(group.sketch.train)._asdict(),
        "highlights": group.template.highlights,
        "exact": not next(iter(outcomes)).setting.learner.is_random,
        "sizes": group.sketch.splits,
        "origin": origins.describe(group.sketch.data),
        **group.sketch.conventions,
        "encoder": None,
        "classes": (),
        "offset": group.sketch.train.offset if group.template.predicts_labels else (),
        "predictor": None,
        "common": None,
        "members": [_entry(member, outcome) for member, outcome in outcomes.items()],
    }


def _entry(member: Member, outcome: Outcome) -> dict[str, Any]:
    unfinished = outcome.status == "not_converged"
    return {
        "id": member.id,
        "address": member.address,
        "values": member.setting.values,
        "seed": member.seed,
        "fold": member.fold,
        "status": outcome.status,
        "reason": member.setting.learner.explain(outcome.metrics) if unfinished else None,
        "metrics": outcome.metrics,
        "curve": outcome.curve,
        "mistakes": outcome.mistakes,
        "weights_sha256": None,
        "row": None,
    }
