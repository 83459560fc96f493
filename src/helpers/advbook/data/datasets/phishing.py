"""URL: features of legitimate and phishing web addresses (Hannousse and Yahiouche, 2021)."""

from pathlib import Path

import pandas as pd

from advbook.data.datasets.downloads import download
from advbook.data.datasets.labelled import Labelled, labelled
from advbook.data.datasets.local import read_parquet

# A public copy, pinned to a commit, of the file at Mendeley Data, DOI 10.17632/c2gw7fy2j4.3.
URL = (
    "https://raw.githubusercontent.com/jaaabir/phishing_detection/"
    "48cece4c13cee10c3a3e090509cc890e6ba7c79a/FlaskPhish/dataset_phishing.csv"
)
SHA256 = "21093e2902e5441c86a6daf95e86e7c332046e477fdf109a579d7bd81e586d6c"


def load_phishing(folder: Path | None = None) -> Labelled:
    """The addresses in `folder/url/phishing.parquet`, or else in a verified download. Class 1 is phishing."""
    if folder:
        table = read_parquet(folder, "url/phishing.parquet", ["status"])
    else:
        table = pd.read_csv(download(URL, "dataset_phishing.csv", SHA256))
    description = f"{len(table):,} web addresses (Hannousse and Yahiouche)"
    return labelled("URL", description, table, table["status"] == "phishing", "url")
