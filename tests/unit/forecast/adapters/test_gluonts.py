import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from toy_models import loads

gluonts = pytest.importorskip("gluonts.torch")
pytestmark = pytest.mark.filterwarnings("ignore")  # GluonTS and Lightning warn freely
FIELDS = {name: {"feat_static_cat": [i]} for i, name in enumerate(loads())}


def entries(history):
    return [
        {
            "start": values.first_valid_index().to_period("h"),
            "target": values.loc[values.first_valid_index() :].to_numpy(),
            **FIELDS[name],
        }
        for name, values in history.items()
    ]


@pytest.fixture(scope="module", params=["StudentTOutput", "NormalOutput", "NegativeBinomialOutput"])
def predictor(request, tmp_path_factory):
    trainer = {"max_epochs": 1, "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    estimator = gluonts.DeepAREstimator(
        freq="h",
        prediction_length=6,
        context_length=12,
        lags_seq=[1, 2, 3, 24],
        hidden_size=12,
        lr=0.02,
        num_feat_static_cat=1,
        cardinality=[3],
        num_parallel_samples=4000,
        distr_output=getattr(gluonts.distributions, request.param)(),
        trainer_kwargs=trainer
        | {"default_root_dir": tmp_path_factory.mktemp("gluonts"), "accelerator": "cpu"},
    )
    with seeded(0):
        np.random.seed(0)  # noqa: NPY002
        return estimator.train(entries(loads().round()))


def untidy():
    history = loads(seed=1).round()
    history.iloc[:-20, 1] = history.iloc[-3, 2] = np.nan
    return history


def own_samples(predictor, history):
    with seeded(0):
        return np.stack([one.samples for one in predictor.predict(entries(history))])


def test_forecasts_agree_with_its_own_predictor(predictor):
    ours = forecast.sample(forecast.from_gluonts(predictor, FIELDS), untidy(), samples=4000).values
    theirs = own_samples(predictor, untidy())
    assert stats.ks_2samp(ours, theirs, axis=1).pvalue.min() > 1e-3
    assert stats.ks_2samp(ours.sum(-1), theirs.sum(-1), axis=1).pvalue.min() > 1e-3


def test_its_own_predictor_confirms_the_attack(predictor):
    weights, model = predictor.network.state_dict(), forecast.from_gluonts(predictor, FIELDS)
    weights = {name: weight.clone() for name, weight in weights.items()}
    result = forecast.attack(model, untidy(), forecast.Total(6), direction="down", epsilons=[1.0])
    totals = own_samples(predictor, result.adversarial(1.0)).sum(-1)
    assert (
        np.abs(totals.mean(1) - result.table["attacked"])
        < 0.1 * result.table["shift"].abs() + 4 * stats.sem(totals, axis=1)
    ).all()
    slope = forecast.gradient(model, untidy(), forecast.Total(6), estimator="smoothed")
    first_order = np.linalg.norm(slope, axis=1) * untidy().iloc[-model.context :].std(ddof=0).to_numpy()
    assert (result.table["shift"] < -0.7 * first_order).all()
    torch.testing.assert_close(predictor.network.state_dict(), weights, rtol=0, atol=0)


def test_what_it_lacks_is_named(predictor):
    with pytest.raises(InputError, match=r"feat_static_cat.* 'C0'"):
        forecast.sample(forecast.from_gluonts(predictor), loads())
    with pytest.raises(InputError, match="irregular"):
        forecast.sample(forecast.from_gluonts(predictor, FIELDS), loads().drop(pd.Timestamp("2014-01-20")))
    with pytest.raises(InputError, match="torch DeepAR"):
        forecast.from_gluonts(object())
