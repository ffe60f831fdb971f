"""The page, in headless Chromium."""

import json
import os
import pathlib
import shlex
import shutil
import time

import numpy as np
import pytest

from research import Math
from research.report import finding, publishing
from research.report.page import curves
from research.report.publishing import report_of
from research.report.sheet import Sheet

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(publishing, "_FIGURES", ())


@pytest.fixture
def phone(browser):
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    yield browser
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def open_alone(browser, **flags):
    """Opens a copy of the page that has no file beside it."""
    alone = pathlib.Path(shutil.copy(report_of("w", **flags).path, "alone.html"))
    browser.get(alone.resolve().as_uri())


def click(browser, selector):
    element = browser.find_element("xpath" if selector[0] == "/" else "css selector", selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def boxes(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map((e) => e.getBoundingClientRect())"
    )
    return browser.execute_script(script, selector)


def end_of_the_curves(browser):
    browser.execute_script("document.querySelector('.chart').scrollIntoView({block: 'center'})")
    (box,) = boxes(browser, ".chart")
    return {"x": box["right"] - 20, "y": box["top"] + 50}


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return browser.execute_script(script, selector)


def test_the_page_stands_alone_keeps_text_as_text_and_fits_a_phone(phone, invent, awkward):
    browser = phone
    labels = [*awkward, "</script><script>document.title = 1</script>"]
    words = ["run", "my file.py", "a=$(id); b", "--workdir", "w"]
    verdict = {"claim": "<b>", "published": "<b>", "measured": "<b>", "outcome": "missed"}
    rows = [({"<b>": label}, [0.1 + n / 100, 0.12 + n / 90]) for n, label in enumerate(labels)]
    comparison = invent(
        *rows, words=words, notes=["<b> was filled"], about="<b>?", claims=[verdict]
    )
    open_alone(browser)
    assert texts(browser, "td:first-child") == labels and texts(browser, "b") == ["invented"]
    assert texts(browser, "#add option")[1:] == [f"<b>={label}" for label in labels]
    assert " ".join(texts(browser, "#finding h1, #finding p, .points li")) == " ".join(
        finding.points(comparison)
    )
    assert texts(browser, "h2") == ["Claims", "Table", "Curves", "Figures", "Data", "To repeat it"]
    assert shlex.split(texts(browser, "pre")[0]) == ["ablax", *words]
    assert "jax 9.9" in texts(browser, "dd")
    loaded = browser.execute_script("return [...document.images].map((i) => i.naturalWidth > 0)")
    assert loaded == [True] * 3 and not browser.get_log("browser")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert all(box["left"] >= 0 and box["right"] <= 360 for box in boxes(browser, "img, .chart"))


def test_a_notebook_gets_a_frame_of_its_own_whose_table_sorts_by_number(browser, invent):
    invent(({"k": 1}, [0.3]), ({"k": 2}, ["diverged"]), ({"k": 10}, [0.09]), ({"k": 20}, [0.1]))
    notebook = pathlib.Path("notebook.html")
    notebook.write_text(f'<meta charset="utf-8">{report_of("w")._repr_html_()}', "utf-8")
    browser.get(notebook.resolve().as_uri())
    assert browser.execute_script("return document.querySelector('iframe').contentDocument") is None
    browser.switch_to.frame(0)
    orders = []
    for _ in range(3):
        browser.find_element("xpath", "//button[.='test error (%)']").click()
        orders.append(" ".join(texts(browser, "td:first-child")))
    assert orders == ["10 20 1 2", "1 20 10 2", "1 2 10 20"]


def test_keys_sort_as_numbers_even_beside_text(browser, invent, no_figures):
    rates, sizes = [0.1, "none", 1e-5, 0.02, -3], ["[128]", "[64,8]", "[0.5]", "[64]", "[0.25]"]
    invent(*(({"a": a, "b": b}, [0.1]) for a, b in zip(rates, sizes, strict=True)))
    open_alone(browser)
    click(browser, "//button[.='a']")
    assert texts(browser, "td:nth-child(1)") == ["-3", "1e-05", "0.02", "0.1", "none"]
    click(browser, "//button[.='b']")
    shown = texts(browser, "td:nth-child(2)")
    assert shown[:2] == ["[0.25]", "[0.5]"] and shown[-1] == "[128]"


def test_a_reader_picks_any_rows_and_reads_their_values(browser, invent, no_figures):
    invent(*(({"k": k}, k / 100 + np.array([-0.001, 0, 0.001])) for k in range(1, 13)))
    open_alone(browser)
    click(browser, "#pick-all")
    assert len(boxes(browser, ".chart > svg .line")) == 12
    click(browser, "#pick-none")
    for _ in range(2):
        click(browser, "//button[.='k']")  # from 12 down to 1
    for place in (3, 12):
        click(browser, f"tbody tr:nth-child({place}) input")
    browser.execute_cdp_cmd(
        "Input.dispatchMouseEvent", {"type": "mouseMoved", **end_of_the_curves(browser)}
    )
    assert texts(browser, ".values")[0].startswith("step 30")
    assert texts(browser, ".values span") == ["k=10", "k=1"]
    assert texts(browser, ".values b") == ["0.1000 ± 0.0025", "0.0100 ± 0.0025"]

    # Both curves fall to a third, which is the same height only on a logarithmic scale.
    heights = []
    for _ in range(2):
        is_log = browser.find_element("id", "log").is_selected()
        steep, flat = (box["height"] for box in boxes(browser, ".chart > svg .line"))
        heights.append((is_log, round(steep / flat)))
        click(browser, "#log")
    assert dict(heights) == {True: 1, False: 10} and not browser.get_log("browser")


@pytest.mark.parametrize("keys", [["k"], ["model.activation", "model.norm", "optimizer.lr"]])
def test_a_phone_keeps_the_rows_names_in_view_and_a_touch_gives_values(
    phone, invent, no_figures, keys
):
    invent(*((dict.fromkeys(keys, f"value_{n}"), [n / 10, n / 9]) for n in (1, 2)))
    open_alone(phone)
    phone.execute_script("document.querySelector('#table .scroll').scrollLeft = 1000")
    assert boxes(phone, "#table table")[0]["left"] < -100
    assert all(0 <= box["left"] < box["right"] < 220 for box in boxes(phone, "td:first-child"))
    assert texts(phone, "td:first-child")[1] == ", ".join(["value_2"] * len(keys))
    for kind, points in [("touchStart", [end_of_the_curves(phone)]), ("touchEnd", [])]:
        phone.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    (box,) = boxes(phone, ".values")
    assert box["left"] >= 0 and box["width"] > 0 and box["right"] <= 360
    assert len(texts(phone, ".values b")) == 2


def test_a_page_alone_gives_every_file_and_copies_its_table(browser, invent, monkeypatch):
    monkeypatch.setattr(publishing, "_FIGURES", publishing._FIGURES[:1])
    invent(({"a": "λ"}, [0.1, 0.2]), ({"a": "é"}, [0.3, 0.5]))
    open_alone(browser)
    saved, report = pathlib.Path("saved").resolve(), pathlib.Path("w/report")
    downloads = {"behavior": "allow", "downloadPath": str(saved)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    for name in ("table.tex", "table.md", "effects.pdf", "effects.png"):
        click(browser, f"a[download='{name}']")
        wait_for(lambda path=saved / name: path.exists() and path.stat().st_size)
        assert (saved / name).read_bytes() == (report / name).read_bytes()
    browser.execute_script("document.body.append(document.createElement('textarea'))")
    field = browser.find_element("tag name", "textarea")
    for source, text in [
        ("#table-md", (report / "table.md").read_text("utf-8")),
        ("#commands", "ablax run invented --workdir w"),
    ]:
        click(browser, button := f"[data-copy='{source}']")
        wait_for(lambda button=button: texts(browser, button) == ["Copied"])
        field.clear()
        field.send_keys("\ue009v")  # Ctrl-V
        assert field.get_property("value") == text


def test_the_theme_is_the_systems_until_the_reader_changes_it(browser, invent, no_figures):
    def is_dark():
        colour = browser.execute_script("return getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 64

    invent(({}, [0.1]))
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        open_alone(browser)
        assert is_dark() == (scheme == "dark")
        click(browser, "#theme")
        assert is_dark() != (scheme == "dark")


def test_the_papers_table_draws_only_marked_formulas(browser, invent, no_figures):
    invent(*(({"a": n}, [n / 10]) for n in (1, 2, 3)))
    names = {"a=1": Math(r"<i>$\lambda_1$"), "a=2": r"$\lambda$", "a=3": Math(r"\mine<i>")}
    open_alone(browser, names=names)
    assert texts(browser, "#paper td:first-child") == ["<i>", r"$\lambda$", r"\mine<i>"]
    (formula,) = boxes(browser, "#paper svg path")
    assert 8 < formula["width"] < 20 and not texts(browser, "i")


def test_long_curves_of_many_rows_are_thinned_to_keep_the_page_light(invent):
    comparison = invent(*(({"k": k}, [0.1, 0.2]) for k in range(1000)))
    rng = np.random.default_rng(0)
    for row in comparison.tables.rows:
        row.stored.member.curve.update(step=list(range(1, 501)), loss=rng.random(500).tolist())
    data = curves.data(Sheet(comparison, 1000))
    assert len(data["rows"]) == 1000 and len(json.dumps(data)) < 2.2e6
    (steps,) = data["steps"]
    assert (steps[0], steps[-1]) == (1, 500) and f"thinned to {len(steps)} points" in data["note"]
