"""What to do about a classifier's verdict, measured on the audited model with no retraining."""

from advbook.audits.classifier.advice.advice import Advice, advise

__all__ = ["Advice", "advise"]
