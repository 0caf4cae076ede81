"""The benchmark of assembly and top entries runs, and its peers agree with us."""

from benchmarks import new_operators


def test_every_case_with_a_scipy_spelling_is_compared(capsys):
    assert new_operators.main(["--scale", "0.005", "--seconds", "0", "kron*", "block, *", "diags, one"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 5
