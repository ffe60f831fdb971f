"""Writes the results of docs/studies.md, and docs/gallery/, from a full `ablax reproduce`.

python docs/generate/studies.py WORKDIR
"""

import json
import pathlib
import sys
import zipfile
from collections.abc import Iterator

import pandas as pd
from PIL import Image

from research import catalogue

DOCS = pathlib.Path(__file__).parents[1]
MARK = "## Results\n"


def sections(workdir: pathlib.Path) -> Iterator[str]:
    claims = pd.read_csv(workdir / "claims.csv", dtype=str, keep_default_na=False)
    counts = claims["outcome"].value_counts()
    yield ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".\n"
    for name, rows in claims.groupby("study", sort=False):
        file = catalogue.find(next(s for s in catalogue.studies() if s.split("/")[-1] == name))
        yield f"### [`{name}`](../experiments/studies/{name}.py)\n\n{catalogue.headline(file)}\n"
        yield "| claim | published | measured | |\n| --- | --- | --- | --- |"
        for _, claim, published, measured, outcome in rows.itertuples(index=False):
            cells = [claim, published, measured.removeprefix("'"), outcome]
            cells[-1] = f"**{outcome}**" if outcome == "missed" else outcome
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield f"\n{picture(workdir / str(name))}"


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
    head = (DOCS / "studies.md").read_text().partition(MARK)[0]
    body = "\n".join(sections(pathlib.Path(workdir)))
    (DOCS / "studies.md").write_text(f"{head}{MARK}\n{body.rstrip()}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
