"""Tree ensembles, read from a fitted model and expressed in the schema's own features."""
