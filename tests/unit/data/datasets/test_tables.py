"""The tabular data sets and their schema files."""

import hashlib

import pandas as pd
import pytest

from advbook.core.errors import InputError
from advbook.data.datasets import loans, phishing
from advbook.data.datasets.labelled import SCHEMAS
from advbook.tabular import Schema
from loopback import serving


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path))


@pytest.mark.parametrize(
    ("file", "features", "rules"), [("url", 63, 14), ("lcld", 28, 9), ("lcld_2007", 25, 9)]
)
def test_the_schemas_have_tabularbenchs_sizes(file, features, rules):
    schema = Schema.read(SCHEMAS / f"{file}.yml")
    assert (len(schema.features), len(schema.rules)) == (features, rules)


def test_the_embedded_loans_break_only_two_rules_and_seldom():
    data = loans.load_embedded_loans()
    assert (len(data.rows), data.labels.sum()) == (9855, 517)
    assert Schema.read(data.schema_file).violations(data.rows).sum().to_dict() == {
        "inq_last_6mths <= inq_last_12m": data.rows.eval("inq_last_6mths > inq_last_12m").sum(),
        "implies(total_bal_il > 0, open_il_6m > 0)": data.rows.eval(
            "total_bal_il > 0 and open_il_6m == 0"
        ).sum(),
    }
    assert Schema.read(data.schema_file).violations(data.rows).any(axis=1).mean() < 0.01
    assert data.rows.loc[0, ["loan_amnt", "int_rate", "term", "installment"]].tolist() == [
        16100,
        13.99,
        36,
        550.18,
    ]


def test_the_real_addresses_break_only_two_implications(data_dir):
    data = phishing.load_phishing(data_dir)
    assert (data.rows.shape, data.labels.sum()) == ((11430, 63), 5715)
    assert Schema.read(data.schema_file).violations(data.rows).sum().to_dict() == {
        "implies(ip > 0, ratio_digits_url > 0)": 1,
        "implies(abnormal_subdomain > 0, ratio_digits_host > 0)": 7,
    }


def test_the_real_loans_break_only_the_installment_and_the_least_amount(data_dir):
    data = loans.load_lcld(data_dir)
    bound, installment = Schema.read(data.schema_file).violations(data.rows).sum()
    assert (len(data.rows), bound) == (37964, 2)
    assert (data.labels.mean(), installment / 37964) == pytest.approx((0.140, 0.149), abs=1e-3)


SOURCES = {
    "url": (phishing, phishing.load_phishing, {"status": ["phishing", "legitimate"]}),
    "lcld": (loans, loans.load_lcld, {"charged_off": [1, 0]}),
}


def fetched(name, monkeypatch, drop=(), tamper=b"", cut_at=None, count=2):
    module, load, labels = SOURCES[name]
    table = pd.DataFrame(dict.fromkeys(Schema.read(SCHEMAS / f"{name}.yml").features, 0.1) | labels)
    body = table.drop(columns=list(drop)).iloc[:, ::-1].to_csv(index=False).encode()
    monkeypatch.setattr(module, "SHA256", hashlib.sha256(body).hexdigest())
    monkeypatch.setattr(loans, "LOANS", count)
    with serving(body + tamper, cut_at) as url:
        monkeypatch.setattr(module, "URL", url)
        return load()


@pytest.mark.parametrize("name", SOURCES)
def test_a_download_is_verified_and_kept(name, monkeypatch):
    for fault in ({"tamper": b"\n"}, {"cut_at": 100}):
        with pytest.raises(InputError, match="Could not download"):
            fetched(name, monkeypatch, **fault)
    data = fetched(name, monkeypatch)
    assert list(data.rows) == list(Schema.read(data.schema_file).features)
    assert data.labels.tolist() == [1, 0]
    assert fetched(name, monkeypatch, cut_at=0).rows.equals(data.rows)


def test_a_download_of_another_shape_is_refused(monkeypatch):
    with pytest.raises(InputError, match="has 2 loans, not 3"):
        fetched("lcld", monkeypatch, count=3)
    with pytest.raises(InputError, match="lacks the columns dti"):
        fetched("lcld", monkeypatch, drop=["dti"])


def test_a_data_dir_without_the_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"phishing\.parquet"):
        phishing.load_phishing(tmp_path)
