import html
import pathlib
import re
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt

import research
from research import KNN, Data, Experiment, InputError, Math, Supervised, Table, Train
from research.learners.optimizers import Adam
from research.report import paper, publishing, terminal
from research.report.paper import options
from research.report.sheet import Sheet

DOCUMENT = r"\documentclass[%s]{article}\usepackage{%s}\begin{document}%s\end{document}"
NOISE = np.array([-0.004, 0.001, 0.003])


def typeset(latex, style="10pt", packages="booktabs"):
    """The text of the PDF, in which nothing may stick out of the text block."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    pathlib.Path("paper.tex").write_text(DOCUMENT % (style, packages, f"\n{latex}\n"), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Overfull" not in done.stdout
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)


def written(write, comparison, *table, **fields):
    return write(Sheet(comparison, 1000), options.record(Table(*table, **fields)))


def cells(markdown):
    """The rows of a Markdown table, with its heading first."""
    heading, _, *rows = (line for line in markdown.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in (heading, *rows)]


def row_names(comparison, names):
    heading, *rows = cells(written(paper.markdown, comparison, "n", names))
    return [[cell.strip("*") for cell in row[: heading.index("n")]] for row in (heading, *rows)]


def test_the_table_compiles_and_its_labels_stay_text(invent, awkward):
    rows = [({"$k_#": label}, [0.1, 0.11 + n / 100]) for n, label in enumerate(awkward)]
    rows += [({"$k_#": "lost"}, ["diverged", None]), ({"$k_#": 1e-9}, [1e-11, 3e-11])]
    text = typeset(paper.latex(Sheet(invent(*rows), 100)))
    for label in ("<b>", "b & 50%", "=1+1", "a|b", "[1,2]", "\\end{x}", "Mao", "1 diverged"):
        assert label in text


def test_any_text_compiles(invent):
    rng = np.random.default_rng(0)
    codes = [*range(32, 0x500), *range(0x1E00, 0x2300), *rng.integers(0x2300, 0x20000, 500)]
    printable = [chr(code) for code in codes if chr(code).isprintable()]
    words = np.array_split(rng.permutation(printable + printable[:95] * 10), 300)
    rows = [({"a": "".join(word)}, [0.1]) for word in [*words, "\n\x00\u202e"]]
    typeset(paper.latex(Sheet(invent(*rows), 1000)))


def test_rows_are_rounded_to_their_intervals_and_the_best_is_bold(invent):
    rows = ({"a": 1}, [0.30, 0.51, 0.42]), ({"a": 2}, [0.01231, 0.01242, 0.01262])
    lines = re.sub(r"\\phantom\{.\}", "", paper.latex(Sheet(invent(*rows), 100))).splitlines()
    wide, narrow = lines[lines.index(r"\midrule") + 1 :][:2]
    assert r"& $41.0 \pm 26.2$ & baseline" in wide
    assert r"& {\boldmath$1.245 \pm 0.039$} &" in narrow


def test_markdown_shows_labels_as_they_are(invent, awkward):
    labels = [*awkward, "_a_", "**b**", "`c`", "&amp;", "~~d~~", "[e](f)"]
    text = paper.markdown(Sheet(invent(*(({"a|<i>": label}, [0.1]) for label in labels)), 100))
    page = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    firsts = re.findall(r"<tr>\n<t[hd]>([^<]*)</t[hd]>", page)
    assert list(map(html.unescape, firsts)) == ["a|<i>", *labels]


def test_accuracy_is_the_terminals_error_from_the_other_side(invent):
    comparison = invent(({"a": 1}, 0.3 + NOISE), ({"a": 2}, 0.1 - NOISE))
    shown = " ".join(terminal.render(comparison).split())
    errors, accuracies = (
        cells(written(paper.markdown, comparison, [metric, "difference", "wilson", "verdict"]))
        for metric in ("error", "accuracy")
    )
    assert errors[1][1] == "30.00 ± 0.90" and errors[1][1] in shown and errors[2][2] in shown
    assert accuracies[0][1] == "test accuracy (%)"
    assert [row[1] for row in accuracies[1:]] == ["70.00 ± 0.90", "**90.00 ± 0.90**"]
    assert errors[2][2].startswith("-20.") and accuracies[2][2] == f"+{errors[2][2][1:]}"
    assert (errors[2][3], accuracies[2][3]) == ("8.3 to 12.0", "88.0 to 91.7")
    assert accuracies[2][4] == errors[2][4] == "differs"


def test_values_and_combinations_of_values_get_names(invent):
    comparison = invent(*(({"m.a": a, "m.b": b}, [0.1]) for a in (1e-3, 0.1) for b in ("x", "y z")))
    assert row_names(comparison, {"m.a": "rate", "m.a=1e-3": "slow", "m.b=y z": "Y"}) == [
        ["rate", "b"],
        *(["slow", "x"], ["slow", "Y"], ["0.1", "x"], ["0.1", "Y"]),
    ]
    names = {"m.a=0.1 m.b=y z": "Ours", "m.a=0.1": "fast", "settings": "Model"}
    assert row_names(comparison, names) == [
        ["Model"],
        *(["a = 0.001, b = x"], ["a = 0.001, b = y z"], ["fast, b = x"], ["Ours"]),
    ]


def test_keys_varied_one_at_a_time_name_each_row_by_its_change(invent):
    rows = [({"a": a, "b": b}, [0.1]) for a, b in [(1, 1), (0, 1), (1, 2)]]
    comparison = invent(*rows, sweep="one_at_a_time")
    names = {"default": "Full", "a=0": "no a", "b": "depth"}
    assert row_names(comparison, names) == [["change"], ["Full"], ["no a"], ["depth = 2"]]
    assert "Changes are from a = 1, depth = 1." in written(paper.latex, comparison, names=names)


def test_named_learners_share_a_column_for_their_keys_and_for_what_tuning_chose(invent):
    rows = [({"learner": "svm", "svm.C": c}, [c / 100]) for c in (1, 10)]
    rows += [({"learner": "knn", "knn.k": 3}, [0.2]), ({"learner": "mean"}, [0.9])]
    names = {"learner=svm": "SVM", "knn.k": Math("k"), "svm.C=1": "one"}
    assert row_names(invent(*rows), names) == [
        ["learner", "settings"],
        *(["SVM", "one"], ["SVM", "C = 10"], ["knn", "$k$ = 3"], ["mean", "-"]),
    ]
    tuned = cells(written(paper.markdown, invent(*rows, tune=["svm.C", "knn.k"]), "chosen", names))
    assert [row[1] for row in tuned] == ["chosen", "C = one", "$k$ = 3", "-"]


def test_only_what_is_marked_is_mathematics(invent):
    comparison = invent(({"a": 1}, [0.1]), ({"a": 2}, [0.2]))
    names = {"a": Math(r"5% of \$1 & $λ|x|^2$"), "a=1": r"$\alpha$", "a=2": Math(r"\beta")}
    text = typeset(written(paper.latex, comparison, names=names))
    assert "5% of $1 & λ|x|2" in text and r"$\alpha$" in text and "β" in text
    firsts = [row[0] for row in cells(written(paper.markdown, comparison, names=names))]
    assert firsts == [r"5% of \$1 \& $λ\vert x\vert ^2$", r"\$\\alpha\$", r"$\beta$"]


@pytest.mark.parametrize("source", ["$a", "a $$", "a^{2", "a}", "$5%$", "a\\", ""])
def test_a_formula_that_would_break_the_table_is_refused(source):
    with pytest.raises(InputError):
        Math(source)


@pytest.mark.parametrize(
    ("keys", "metrics", "rows", "style", "packages"),
    [
        (2, 3, 4, "10pt", "booktabs"),
        (2, 9, 4, "12pt", "booktabs"),
        (9, 2, 70, "11pt", "booktabs"),
        (2, 3, 4, "twocolumn", "booktabs,graphicx"),
    ],
)
def test_a_wide_or_long_table_fits_an_article_and_loses_no_number(
    invent, keys, metrics, rows, style, packages
):
    rng, names = np.random.default_rng(0), [f"measure_of_quality_{m}" for m in range(metrics)]

    def row(n):
        labels = {f"key_{k}": float(rng.random()) for k in range(1, keys)}
        results = [
            {"test_error": 0.1} | dict.fromkeys(names, 100 + n + d) for d in (-0.4, 0.1, 0.3)
        ]
        return {"source": f"/data/{'WM' * 30}/table_{n}.csv"} | labels, results

    comparison = invent(*map(row, range(rows)))
    text = typeset(written(paper.latex, comparison, names), style, packages)
    assert all(text.count(f"{100 + n}.00") == metrics for n in range(rows))


def flatness(member, results):
    return {"flatness": member.seed + 40.0}


def test_an_experiments_table_is_kept_for_reports_that_have_no_code(command, monkeypatch, capsys):
    monkeypatch.setattr(publishing, "_FIGURES", ())
    table = Table(["accuracy", "flatness"], {"flatness": Math(r"\phi"), "kk": "x"})
    axes = {"k": {"few": 1, "many": 9}}
    research.run(
        Experiment(KNN(Data("digits")), axes, measures=[flatness], table=table), workdir="w"
    )
    assert (
        "in the experiment's table: unknown key or column to name: 'kk'" in capsys.readouterr().err
    )
    assert command("report", "w")[0] == 0
    markdown = pathlib.Path("w/report/table.md")
    heading, *rows = cells(markdown.read_text("utf-8"))
    assert heading == ["k", "test accuracy (%)", r"$\phi$"]
    assert [(row[0], row[2]) for row in rows] == [("few", "40.0"), ("many", "40.0")]
    flags = ["--columns", "val_error,flatness", "--name", "k=9", "nine", "--math", "k", "$k$-NN"]
    assert command("report", "w", *flags)[0] == 0
    heading, *rows = cells(markdown.read_text("utf-8"))
    assert heading == ["$k$-NN", "validation error (%)", r"$\phi$"]
    assert [row[0] for row in rows] == ["few", "nine"]
    assert "--name k=9 nine" in pathlib.Path("w/report/index.html").read_text("utf-8")


def test_dict_axes_name_their_own_rows_and_not_the_default(monkeypatch):
    monkeypatch.setattr(publishing, "_FIGURES", ())
    learner = Supervised(Data("digits", limit=64), train=Train(steps=1))
    axes = {"model.hidden": {"narrow": 8}, "optimizer": {"slow": Adam(lr=1e-5)}}
    research.run(Experiment(learner, axes, one_at_a_time=True), workdir="w")
    research.report_of("w")
    markdown = pathlib.Path("w/report/table.md").read_text("utf-8")
    assert [row[0] for row in cells(markdown)] == ["change", "default", "narrow", "slow"]
    assert "optimizer = adam." in markdown
