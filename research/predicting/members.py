"""Which members of a workdir predict."""

import difflib
from collections.abc import Callable

from research.data.spec import AUTO
from research.errors import InputError
from research.report.comparison import Comparison
from research.report.tables import Tables
from research.store.loading import MemberLoader
from research.store.trained import Trained
from research.store.workdir import Workdir


def choose(
    loader: MemberLoader, id_: str | None, committee: bool, say: Callable[[str], None]
) -> list[Trained]:
    """The one named, or the first usable member of the best setting, or all of them."""
    workdir = loader.workdir
    if id_ is not None:
        return [Trained(workdir.members[_find(workdir, str(id_))], loader)]
    comparison = Comparison(Tables(workdir))
    if not any(row.stored for row in comparison.tables.rows):
        raise InputError("no member has finished training; run the study's command again")
    if not comparison.best_members:
        raise InputError(
            "no validation result says which setting is best; pick a member from the first "
            "column of results.csv with --member"
        )
    stored = [row.stored for row in comparison.best_members if row.stored]
    usable = [member for each in stored if (member := Trained(each, loader)).is_usable]
    if not usable:
        raise InputError(
            "no member of the best setting can predict: each diverged, is unfinished, or was not "
            "kept; pick another with --member, or run the study again with --keep all"
        )
    is_by_time = usable[0].stored.member.values.get("data.time") not in (AUTO, None)
    last = max(each.stored.member.fold or 0 for each in usable) if is_by_time else 0
    if last:  # the earlier folds have not seen the latest rows
        usable = [each for each in usable if each.stored.member.fold == last]
    chosen = usable if committee else usable[:1]
    who = f"a committee of {len(chosen)}" if committee else f"member {chosen[0].id}"
    who += " of the latest fold" if last else ""
    labels = comparison.tables.labels
    shown = [row.setting for row in comparison.best_members if row.id in {m.id for m in chosen}]
    common = labels.iloc[shown].dropna(axis=1).loc[:, lambda table: table.nunique() == 1]
    named = " ".join(f"{key}={value}" for key, value in common.iloc[0].items())
    why = f", from the best setting by validation: {named}" if len(labels) > 1 and named else ""
    say(f"predicting with {who}{why}")
    return chosen


def _find(workdir: Workdir, start: str) -> str:
    """The member with that id, or with the only id that starts so."""
    found = [id_ for id_ in workdir.members if id_.startswith(start.strip())]
    if len(found) == 1:
        return found[0]
    near = found or difflib.get_close_matches(start, workdir.members, 1, 0.8)
    hint = f"did you mean {near[0]}?" if near else "ids are in the first column of results.csv"
    raise InputError(f"{len(found) or 'no'} members have an id that starts with {start!r}; {hint}")
