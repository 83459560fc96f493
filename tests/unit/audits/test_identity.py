import hashlib

import pandas as pd
import torch

from advbook.audits import identity


def test_a_file_has_its_sha256_and_dated_data_its_period(tmp_path):
    table = pd.DataFrame({"a": [1.0, 2.0]}, pd.date_range("2024-01-30", periods=2))
    table.to_csv(path := tmp_path / "sales.csv")
    found = identity.of_data(str(path), table)
    assert found["name"] == "sales.csv" and found["period"] == ["2024-01-30", "2024-01-31"]
    assert found["hash"] == hashlib.sha256(path.read_bytes()).hexdigest()
    hashes = [identity.of_data(frame, frame)["hash"] for frame in (table, table.copy(), table + 1)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_network_is_known_by_its_weights_and_any_other_model_by_its_outputs():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    before = identity.of_model("net", network, [1])
    assert before["hash_of"] == "weights" and before == identity.of_model("net", network, [2])
    network[0].bias.data += 1
    assert before != identity.of_model("net", network, [1])
    one, other = (identity.of_model("box" * 200, torch.nn.Identity(), [value]) for value in (1, 2))
    assert one["hash_of"] == "outputs" and one["hash"] != other["hash"]
