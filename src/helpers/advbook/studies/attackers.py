"""The forecast attacks that the chapters compare, as options of `forecast.attack`."""

from typing import Any

from advbook import forecast

ATTACKERS: dict[str, dict[str, Any]] = {
    "projected, reparametrisation": {},
    "projected, score": {"method": forecast.Projected(samples=50), "estimator": "score"},  # the paper's L
    "paper, reparametrisation": {"method": "penalty"},
    "paper, score": {"method": "penalty", "estimator": "published_score"},
}
DEFAULT = "projected, reparametrisation"
PROJECTED = (DEFAULT, "projected, score")
