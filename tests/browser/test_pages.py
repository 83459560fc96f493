import re
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from advbook.core.storage.files import book_root

TOC = yaml.safe_load((book_root() / "_toc.yml").read_text(encoding="utf-8"))
PAGES = [TOC["root"], *(chapter["file"] for part in TOC["parts"] for chapter in part["chapters"])]
LOOKS = pytest.mark.parametrize(("screen", "theme"), [("desktop", "light"), ("phone", "dark")])


def assert_readable(page):
    """Images have loaded, formulas are drawn, no markup shows, and nothing widens the page."""
    article = page.locator("article.bd-article")
    assert (
        article.locator("img").evaluate_all("all => all.filter(i => !i.naturalWidth || !i.alt).length") == 0
    )
    expect(article.locator(".math:not(:has(mjx-container svg))")).to_have_count(0)
    expect(article.locator("[data-mjx-error], [data-mml-node=mtext][fill=red], .problematic")).to_have_count(
        0
    )
    assert not re.search(r"\{glue|:::|\\[a-z]+\{", article.inner_text()), page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


@LOOKS
def test_next_leads_through_every_page_and_each_is_readable(site, visit, screen, theme):
    page, formulas = visit(f"{site}index.html", screen, theme), 0
    for name in PAGES:
        page.wait_for_url(f"{site}{name}.html")
        expect(page.locator("html")).to_have_attribute("data-theme", theme)
        assert_readable(page)
        formulas += page.locator("mjx-container svg").count()
        if name != PAGES[-1]:
            page.get_by_title("next page").click()
    assert formulas > 100


@LOOKS
def test_the_sidebar_opens_a_chapter(site, visit, screen, theme):
    page = visit(f"{site}book/index.html", screen, theme)
    if screen == "phone":
        page.locator("button.primary-toggle:visible").click()
    page.locator("nav.bd-docs-nav").get_by_role("link", name="Electricity demand").click()
    expect(page.locator("article h1")).to_contain_text("Electricity demand")


def test_search_finds_a_word_of_a_chapter(site, visit):
    page = visit(f"{site}book/index.html")
    page.locator("button.search-button__button:visible").first.click()
    page.locator("input[type=search]:visible").fill("survivorship")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("search.html"))
    page.locator("ul.search").get_by_role("link", name="The forecaster").click()
    expect(page.locator("article")).to_contain_text("survivorship bias")


def test_a_chapter_downloads_as_a_notebook(site, visit):
    page = visit(f"{site}notebooks/03_estimators.html")
    page.get_by_label("Download this page").hover()
    with page.expect_download() as download:
        page.get_by_role("link", name=".ipynb").click()
    stored = book_root() / "notebooks" / download.value.suggested_filename
    assert Path(download.value.path()).read_bytes() == stored.read_bytes()


def test_a_solution_is_folded_until_it_is_asked_for(site, visit):
    solution = visit(f"{site}notebooks/03_estimators.html").locator("div.solution").first
    output = solution.locator(".cell_output")
    expect(output).to_be_hidden()
    solution.locator(".admonition-title").click()
    expect(output).to_be_visible()


@LOOKS
@pytest.mark.parametrize(
    "chapter", ["04_trading_attacks", "05_electricity", "06_constrained_tabular", "08_todays_forecasters"]
)
def test_a_slider_shows_each_budgets_input_and_answer_with_no_server(
    chromium, html, visit, chapter, screen, theme
):
    slider = visit((html / "notebooks" / f"{chapter}.html").as_uri(), screen, theme).locator(".budget-slider")
    control, shown, seen = slider.get_by_role("slider"), slider.locator("[data-budget]:visible"), []
    control.press("Home")
    for _ in range(int(control.get_attribute("max")) + 1):
        budget = shown.get_attribute("data-budget")  # an error unless just one is visible
        expect(slider.locator("output")).to_have_text(budget)
        number = re.findall(r"[-+]?[\d.]+(?=%)", shown.locator(".answer").inner_text())[-1]
        seen.append(
            (float(budget), float(number), shown.locator("img, table").evaluate("one => one.outerHTML"))
        )
        control.press("ArrowRight")
    budgets, answers, inputs = zip(*seen, strict=True)
    assert budgets[0] == 0 and list(budgets) == sorted(set(budgets)) and len(set(inputs)) >= 5
    assert list(answers) == sorted(answers, reverse="trading" not in chapter) and answers[0] != answers[-1]
