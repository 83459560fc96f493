"""What to do about a forecaster's exposure, measured on the model itself and with no retraining."""

from advbook.audits.forecaster.advice.entry import Advice, advise

__all__ = ["Advice", "advise"]
