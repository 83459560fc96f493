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


HOURS, RNG = pd.date_range("2014-01-01", periods=306, freq="h"), np.random.default_rng(0)
HEAT = pd.DataFrame(RNG.normal(size=(306, 2)), HOURS, ["old", "new"])
COVARIATES = {"heat": HEAT, "price": pd.Series(RNG.normal(size=306), HOURS)}
DEMAND = (20 + 3 * HEAT.sub(COVARIATES["price"], axis=0) + RNG.normal(size=(306, 2)))[:300]
DEMAND.iloc[:275, 1] = np.nan  # at the origin 280, GluonTS pads its context


def dynamic_entries(end=299, covariates=COVARIATES):
    found = {}
    for name, values in DEMAND[: end + 1].items():
        rows = slice(values.notna().argmax(), end + 7)
        found[name] = {
            "start": HOURS[rows.start].to_period("h"),
            "target": values.dropna().to_numpy(),
            "feat_dynamic_real": np.stack([covariates["heat"][name][rows], covariates["price"][rows]]),
        }
    return found


def dynamic_fields(steps=None):
    return {
        name: {"feat_dynamic_real": one["feat_dynamic_real"][:, :steps]}
        for name, one in dynamic_entries().items()
    }


def dynamic_samples(predictor, **options):
    with seeded(0):
        return np.stack([one.samples for one in predictor.predict(list(dynamic_entries(**options).values()))])


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    trainer = {"max_epochs": 2, "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    estimator = gluonts.DeepAREstimator(
        freq="h",
        prediction_length=6,
        context_length=12,
        lags_seq=[1, 2],
        hidden_size=12,
        num_layers=1,
        lr=0.02,
        num_feat_dynamic_real=2,
        num_parallel_samples=4000,
        distr_output=gluonts.distributions.NormalOutput(),
        trainer_kwargs=trainer
        | {"default_root_dir": tmp_path_factory.mktemp("gluonts"), "accelerator": "cpu"},
    )
    entry = dynamic_entries()["old"]
    with seeded(0):
        np.random.seed(0)  # noqa: NPY002
        return estimator.train([entry | {"feat_dynamic_real": entry["feat_dynamic_real"][:, :300]}])


@pytest.mark.parametrize("end", [280, 299])
def test_dynamic_features_agree_with_its_own_predictor_at_any_origin(dynamic, end):
    options = {"origins": HOURS[end], "samples": 4000}
    model = forecast.from_gluonts(dynamic, covariates=["heat", "price"])
    named = forecast.sample(model, DEMAND, covariates=dict(reversed(COVARIATES.items())), **options).values
    assert stats.ks_2samp(named, dynamic_samples(dynamic, end=end), axis=1).pvalue.min() > 1e-3
    in_fields = forecast.sample(forecast.from_gluonts(dynamic, dynamic_fields()), DEMAND, **options).values
    np.testing.assert_allclose(in_fields, named, rtol=1e-5)


def test_its_own_predictor_confirms_an_attack_on_a_covariate(dynamic):
    model = forecast.from_gluonts(dynamic, covariates=["heat", "price"])
    covariates = COVARIATES | {"heat": HEAT.where(DEMAND.reindex(HOURS).ffill().notna())}
    options = {"direction": "up", "epsilons": [0.5], "norm": "absolute_linf", "origins": HOURS[280]}
    result = forecast.attack(
        model, DEMAND, forecast.Total(6), covariates=covariates, perturb="heat", **options
    )
    attacked = covariates | {"heat": result.adversarial(0.5, covariate="heat")}
    totals = dynamic_samples(dynamic, end=280, covariates=attacked).sum(-1)
    np.testing.assert_allclose(totals.mean(1), result.table["attacked"], atol=0.4)
    assert (result.table["shift"] > 0.8 * 6 * 3 * 0.5).all()


def test_faults_in_dynamic_features_are_named(dynamic):
    model, gap = forecast.from_gluonts(dynamic, covariates=["heat", "price"]), HEAT.drop(HOURS[295])
    for heat, message in (
        (HEAT[:-1], "future is absent"),
        (forecast.Past(HEAT), "future is absent"),
        (gap, "gap"),
    ):
        with pytest.raises(InputError, match=f"'heat'.*{message}.* 'old'"):
            forecast.sample(model, DEMAND, covariates=COVARIATES | {"heat": heat})
    with pytest.raises(InputError, match="2 rows of feat_dynamic_real, and covariates names 1"):
        forecast.from_gluonts(dynamic, covariates=["heat"])
    with pytest.raises(InputError, match="not both"):
        forecast.from_gluonts(dynamic, dynamic_fields(), covariates=["heat", "price"])
    with pytest.raises(InputError, match="needs 'feat_dynamic_real' for series 'old'"):
        forecast.sample(forecast.from_gluonts(dynamic), DEMAND)
    for fields, history in ((dynamic_fields(300), DEMAND), (dynamic_fields(), DEMAND[10:])):
        with pytest.raises(InputError, match="feat_dynamic_real of series 'old' has the shape"):
            forecast.sample(forecast.from_gluonts(dynamic, fields), history)


@pytest.mark.parametrize("frequency", ["D", "30min", "W"])
def test_a_history_of_another_frequency_is_refused(predictor, frequency):
    history = loads().set_axis(pd.date_range("2020-01-05", periods=len(loads()), freq=frequency))
    with pytest.raises(InputError, match="trained on the frequency 'h'"):
        forecast.expect(forecast.from_gluonts(predictor, FIELDS), history, forecast.Total(6))
