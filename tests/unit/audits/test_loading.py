import sys

import pytest

from advbook.audits.loading import load_named, named_models
from advbook.core.errors import InputError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(
        "def load(): return 42\ndef forgets(): pass\ndef forward(x): return x"
    )
    (tmp_path / "my_imports.py").write_text("import a_missing_package")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_models", None)


def test_the_function_comes_from_the_current_folder_or_the_environment():
    assert load_named("my_models:load") == load_named("my_models.py:load") == 42
    assert load_named("collections:OrderedDict") == {}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.pkl", "form module:function"),
        ("nowhere.deep:load", "no module 'nowhere.deep'"),
        ("my_imports:load", "Importing my_imports failed .* 'a_missing_package'"),
        ("my_models:lode", "has no function 'lode'"),
        ("my_models:forward", "must take no arguments"),
        ("my_models:forgets", "returned None"),
    ],
)
def test_each_mistake_is_named(name, message):
    with pytest.raises(InputError, match=message):
        load_named(name)


def test_several_models_are_named_in_text_a_list_or_a_dict(tmp_path):
    (file := tmp_path / "a,b.safetensors").touch()
    assert named_models(None) == {}
    assert list(named_models("new:load, amazon/chronos-bolt-tiny")) == [
        "new:load",
        "amazon/chronos-bolt-tiny",
    ]
    assert list(named_models(str(file))) == [str(file)]
    assert named_models([abs, abs]) == {"abs": abs, "abs (2)": abs}
    assert named_models({2024: abs}) == {"2024": abs}
    for wrong in "new:load,", [], [abs] * 9:
        with pytest.raises(InputError, match=r"^model "):
            named_models(wrong)
