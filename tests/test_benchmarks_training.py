"""Each model of the training benchmark learns as its twin in PyTorch does."""

import pytest

import sparsedispatch as sd

pytest.importorskip("torch")

from benchmarks import training

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse (CSR|invariant)"),
    pytest.mark.parametrize("path", ["small"], indirect=True),
]


@pytest.mark.parametrize("kind", training.MODELS.values())
def test_a_model_learns_as_its_twin_does(path, kind):
    with sd.config(fallback="raise"):
        assert min(training.compare(kind(0.01), seconds=0)) > 0


def test_a_twin_that_learns_otherwise_is_refused(path):
    class Frozen(training.Word2Vec):
        def ours(self, p, *batch):
            return super().ours(p | {"words": sd.stop_gradient(p["words"])}, *batch)

    with pytest.raises(AssertionError, match="Not equal"):
        training.compare(Frozen(0.01), seconds=0)
