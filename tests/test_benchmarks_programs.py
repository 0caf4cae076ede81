"""The benchmark of whole SciPy programs."""

import pytest

from sparsedispatch.interop.scipy import accelerated

programs = pytest.importorskip("benchmarks.programs")


def test_every_program_runs_and_agrees_with_scipy(capsys, monkeypatch):
    monkeypatch.setattr(programs, "WAYS", (programs.WAYS[0], lambda: accelerated(min_stored=0)))
    monkeypatch.setattr(programs, "SMALL_CALLS", ["a @ v"])
    monkeypatch.setattr("sparsedispatch.backends.tiers.LARGE", float("inf"))
    programs.main(["--scale", "0.004", "--repeats", "1"])
    text = capsys.readouterr().out
    assert all(f"| {program.__name__} |" in text for program in programs.PROGRAMS)
    assert "in geometric mean" in text and "`a @ v`" in text


def test_a_program_that_disagrees_is_an_error():
    answers = iter(range(4))
    with pytest.raises(AssertionError, match="Not equal"):
        programs.race(lambda data: next(answers), None, 1)
