"""`advbook build` from empty caches, the compiled kernel's included, and then again."""

from measuring import command


def test_build(tmp_path, monkeypatch, report):
    for name in ("ADVBOOK_CACHE", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    (first, memory), (second, _) = (command(tmp_path, "build") for _ in range(2))
    report("the quick book from empty caches: minutes", first / 60, at_most=10)
    report("the same: peak memory, GB", memory)
    report("with nothing changed: share of that time", second / first)
