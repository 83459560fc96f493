"""An audit's report as it is mailed: alone in a folder, on a desktop, on a phone and on paper."""

import base64
import contextlib
import re
import shutil
from itertools import combinations

import nbformat
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from advbook import page as shown
from advbook.cli.main import main
from advbook.cli.report import write_report

MARKUP = '<img src=x onerror="throw 1">'
NAMES = [MARKUP, "東京都渋谷区の旗艦店（地下一階・食品売り場）$1 $2", "Невский_проспект_" * 4 + "конец"]
MODELS = f"""
import numpy as np, torch
from advbook import forecast
print("a line of the model's log")
def forecaster():
    return forecast.SampleFunction(lambda x, n, rng: np.full((n, 2), x[-3:].mean()), 4, 2)
def classifier():
    model = lambda x: torch.stack([0 * x[:, 0], (x - 5e6).sum(1) / 1e5], 1)
    model.feature_names_in_ = {NAMES!r}
    return model
"""
OUTSIDE = """all => all.filter(one => {
    const box = one.getBoundingClientRect();
    return box.left < 0 || box.right > innerWidth || one.scrollWidth > one.clientWidth + 1 && one.clientWidth;
}).map(one => one.outerHTML.slice(0, 200))"""
BOXES = "all => all.map(one => ({...one.getBoundingClientRect().toJSON(), text: one.textContent}))"


@pytest.fixture(scope="module", params=["forecaster", "classifier"])
def report(request, chromium, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("mon rapport été"), request.param
    table = pd.DataFrame(np.random.default_rng(0).normal(5e6, 1e5, (40, 3)), columns=NAMES)
    given = {"data": "data.csv", "model": f"mine:{kind}", "epsilons": "[0.25, 0.5]", "budget": "0.5"}
    if kind == "classifier":
        table["y"], given["target"] = (table.sum(axis=1) > 15e6).astype(int), "y"
        table = table.set_index("y")
    else:
        given |= {"origins": "2", "queries": "10"}
    table.to_csv(folder / "data.csv", index_label=table.index.name or "step")
    (folder / "mine.py").write_text(MODELS)
    with contextlib.chdir(folder), pytest.raises(SystemExit) as stop:
        main(["run", f"audit_{kind}", "--out", "out", *(w for p in given.items() for w in ("-p", *p))])
    assert not stop.value.code
    return shutil.move(folder / "out/report.html", tmp_path_factory.mktemp("mail") / "report.html")


def opened(visit, report, screen):
    page = visit(report.as_uri(), screen, "dark")
    page.emulate_media(media="print" if screen == "paper" else "screen")
    assert page.locator("main *:visible").evaluate_all(OUTSIDE) == []
    return page


@pytest.mark.parametrize("screen", ["desktop", "phone", "paper"])
def test_nothing_is_missing_or_cut_off_and_names_stay_text(report, visit, screen):
    assert report.stat().st_size < 2_000_000
    page = opened(visit, report, screen)
    expect(page.locator(".verdict p").first).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()
    assert not re.search(r"\de[+-]\d|model's log", page.inner_text("main").split("# A draft")[0])
    images = page.locator("img:visible").evaluate_all("all => all.map(i => i.naturalWidth > 0 && !!i.alt)")
    assert images == [True] * page.locator("figure").count() != []


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_the_text_of_each_figure_is_whole_apart_and_large_enough(report, visit, screen):
    page, texts = visit(report.as_uri(), screen), ""
    for source, width in page.locator("img:visible").evaluate_all("all => all.map(i => [i.src, i.width])"):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        page.set_content(f"<style>svg {{ width: {width}px; height: auto }}</style>{svg}")
        (frame,), boxes = (page.locator(tag).evaluate_all(BOXES) for tag in ("svg", "text"))
        for box in boxes:
            assert all(box[side] >= frame[side] - 1 for side in ("left", "top")), box
            assert all(box[side] <= frame[side] + 1 for side in ("right", "bottom")), box
            assert max(box["height"], box["width"]) >= 11 and not re.fullmatch(r"1e.?\d+", box["text"]), box
        for one, other in combinations(boxes, 2):
            across = min(one["right"], other["right"]) - max(one["left"], other["left"])
            down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
            assert min(across, down) < 6, (one, other)
        texts += "".join(box["text"] for box in boxes)
    assert any(name.replace(" ", "") in texts.replace(" ", "") for name in NAMES)


def test_it_prints_on_a4(report, visit):
    pdf = visit(report.as_uri(), "phone").pdf(prefer_css_page_size=True)
    sizes = np.array(re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", pdf), float) * 25.4 / 72
    assert 1 < len(sizes) < 12 and np.allclose(sizes, [210, 297], atol=0.5)


def test_a_huge_table_and_a_huge_draft_fit_the_page_and_the_size(visit, tmp_path, monkeypatch):
    outputs = []
    monkeypatch.setattr(
        shown,
        "publish_display_data",
        lambda data, _: outputs.append(nbformat.v4.new_output("display_data", data)),
    )
    table = pd.DataFrame(-1234567.8, range(5000), [f"robust_accuracy_{place}" for place in range(11)])
    shown.table("huge", table.assign(name=NAMES[2], changes=["a: 1 → 2; " * 100_000] + [""] * 4999))
    shown.draft("schema.yml", "x" * 3_000_000)
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)]), tmp_path / "a.ipynb"
    )
    write_report(tmp_path / "a.ipynb", report := tmp_path / "report.html")
    assert report.stat().st_size < 500_000
    for screen in "phone", "paper":
        expect(opened(visit, report, screen).locator("main")).to_contain_text("first 200 of the 5,000 rows")
