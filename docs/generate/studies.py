"""Writes the results in docs/studies.md, and docs/gallery/, from an `ablax reproduce`.

python docs/generate/studies.py WORKDIR

Studies that its claims.csv does not have keep their sections.
"""

import collections
import importlib.metadata
import json
import pathlib
import re
import sys
import zipfile
from collections.abc import Iterator

import pandas as pd
from PIL import Image

from research import catalogue

DOCS = pathlib.Path(__file__).parents[1]
MARK = "## Results\n"


def section(study: pathlib.Path, claims: pd.DataFrame) -> Iterator[str]:
    name = study.name
    file = catalogue.find(next(s for s in catalogue.studies() if s.split("/")[-1] == name))
    yield f"### [`{name}`](../experiments/studies/{name}.py)\n\n{catalogue.headline(file)}\n"
    yield f"| claim | published | measured with {importlib.metadata.version('ablax')} | |"
    yield "| --- | --- | --- | --- |"
    for _, claim, published, measured, outcome in claims.itertuples(index=False):
        cells = [claim, published, measured.removeprefix("'"), outcome]
        cells[-1] = f"**{outcome}**" if outcome == "missed" else outcome
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield f"\n{picture(study)}"


def picture(study: pathlib.Path) -> str:
    """The study's first figure of its own, with few enough colours to keep in the repository."""
    if not (study / "records/pictures.zip").exists():
        return ""
    with zipfile.ZipFile(study / "records/pictures.zip") as kept:
        own = json.loads(kept.read("index.json"))["own"]
    name = next(iter(own), "effects")
    if not (source := study / f"report/{name}.png").exists():
        return ""
    image = Image.open(source).convert("RGB")
    image.quantize(128).save(DOCS / f"gallery/{study.name}.png", optimize=True)
    return f'<img src="gallery/{study.name}.png" width="{image.width * 6 // 10}" alt="{name}">\n'


def main(workdir: str) -> None:
    (DOCS / "gallery").mkdir(exist_ok=True)
    head, _, results = (DOCS / "studies.md").read_text().partition(MARK)
    sections = {text.split("`")[1]: text for text in re.split("(?m)^(?=### )", results)[1:]}
    claims = pd.read_csv(f"{workdir}/claims.csv", dtype=str, keep_default_na=False)
    for name, rows in claims.groupby("study", sort=False):
        sections[name] = "\n".join(section(pathlib.Path(workdir, name), rows))
    body = "\n\n".join(text.strip() for text in sections.values())
    outcomes = collections.Counter(re.findall(r"(?m)\| \**(held|missed|not run)\** \|$", body))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    (DOCS / "studies.md").write_text(f"{head}{MARK}\n{counts}.\n\n{body}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
