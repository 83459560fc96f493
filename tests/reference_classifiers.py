"""The two phishing classifiers in `../shared/data/reference-models`, and their benchmark rows."""

import time

import pandas as pd
import safetensors.torch
import torch

from advbook import tabular
from advbook.data.datasets.phishing import load_phishing


def phishing(data_dir, name, remainder=0):
    """The `standard` or `hardened` classifier, 1,000 victims, their labels and the schema.

    The benchmark's victims have positions that are multiples of 5. Another `remainder` gives other rows.
    """
    data = load_phishing(data_dir)
    schema = tabular.Schema.read(data.schema_file)
    model = tabular.Classifier(schema, "mlp", [0, 1])
    weights = safetensors.torch.load_file(data_dir / "reference-models" / f"url-mlp-{name}.safetensors")
    model.network.layers.load_state_dict(weights)
    valid = ~schema.violations(data.rows).any(axis=1)
    victims = data.rows[valid & (data.labels == 1) & (data.rows.index % 5 == remainder)].head(1000)
    return model.eval(), victims, data.labels[victims.index], schema


def seconds_per_row(data_dir, copies):
    """The default attack's time on one thread, over `copies` of the standard classifier's victims."""
    torch.set_num_threads(1)
    model, victims, _, schema = phishing(data_dir, "standard")
    tabular.attack(model, victims[:20], [1] * 20, schema, 0.5, device="cpu")
    rows = pd.concat([victims] * copies, ignore_index=True)
    start = time.perf_counter()
    tabular.attack(model, rows, [1] * len(rows), schema, 0.5, device="cpu").adversarial(0.5)
    return (time.perf_counter() - start) / len(rows)
