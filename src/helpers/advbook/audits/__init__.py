"""Audits of a forecaster and of a classifier: one call gives a verdict."""

from advbook.audits.classifier.audit import ClassifierAudit, audit_classifier
from advbook.audits.forecaster.audit import ForecasterAudit, audit_forecaster

__all__ = ["ClassifierAudit", "ForecasterAudit", "audit_classifier", "audit_forecaster"]
