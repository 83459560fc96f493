import pandas as pd

from advbook.plots.slider import slider


def test_a_slider_keeps_text_as_text():
    markup = slider({0: pd.DataFrame({"<i>": ["<i>"]})}, {0: "<i>"}, start=0, caption="<i>").data
    assert "<i>" not in markup and markup.count("&lt;i&gt;") == 4
