import pandas as pd
import pytest
from bs4 import BeautifulSoup

from advbook import page


@pytest.fixture
def shown(monkeypatch):
    """The HTML and the metadata of what the page last showed."""
    last = {}

    def publish(data, metadata):
        last.update(metadata, html=BeautifulSoup(data["text/html"], "html.parser"))

    monkeypatch.setattr(page, "display", lambda html: publish({"text/html": html.data}, {}))
    monkeypatch.setattr(page, "publish_display_data", publish)
    return last


def test_a_table_reads_as_people_write_numbers_and_is_saved_as_it_is(shown):
    frame = pd.DataFrame(
        {
            "year": [1999],
            "rows": [1500],
            "total": [1234.56],
            "moved": [0.0372],
            "tiny": [1.2e-5],
            "gap": [None],
        }
    ).astype({"gap": float})
    page.table("t", frame, percent=["moved", "gap"], headings={"moved": "shift"})
    assert [cell.text for cell in shown["html"]("td")] == ["1999", "1,500", "1,235", "3.7%", "0.000012", "–"]
    assert shown["html"]("th")[3].text == "shift"
    assert shown["advbook"]["csv"].split() == [
        "year,rows,total,moved,tiny,gap",
        "1999,1500,1234.56,0.0372,1.2e-05,",
    ]


def test_a_share_in_a_table_never_reads_as_the_threshold_that_it_passes(shown):
    page.table("t", pd.DataFrame({"moved": [0.0502, 0.0372]}), percent=["moved"], threshold=0.05)
    assert [cell.text for cell in shown["html"]("td")] == ["5.02%", "3.7%"]


def test_a_pass_and_a_failure_differ_without_their_colours(shown):
    texts = set()
    for passed in True, False, None:
        page.verdict("The headline.", passed)
        texts.add(shown["html"].text)
    assert len(texts) == 3


def test_users_text_stays_text(shown):
    name = "<script>alert(1)</script> & $a$"
    entry = {"name": name, "hash": "0f", "hash_of": "outputs", "period": [name, name]}
    audited = {"models": [entry], "data": entry, "schema": None, "date": "2027-01-04", "advbook": "1"}
    frame = pd.DataFrame({name: [name]})
    for show, *given in (
        (page.verdict, name),
        (page.advice, [name]),
        (page.identity, audited),
        (page.table, "t", frame),
    ):
        show(*given)
        assert name in shown["html"].text and not shown["html"]("script")
