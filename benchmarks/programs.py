"""Time whole programs written for SciPy and scikit-learn, with and without the SciPy accelerator.

python -m benchmarks.programs [NAME...] [--scale 1.0] [--repeats 3]

It also times small calls, which the accelerator leaves to SciPy.
"""

import argparse
import contextlib
import functools
import statistics
import sys
import time
import timeit
import warnings

import numpy as np
import scipy.sparse as sp
from sklearn import decomposition, feature_selection, linear_model, naive_bayes, preprocessing
from sklearn.feature_extraction.text import TfidfTransformer

from sparsedispatch.interop.scipy import accelerated

from .workloads import skewed


@functools.cache
def documents(scale):
    return sp.csr_matrix(skewed(round(50_000 * scale), round(20_000 * scale), 50, 1, np.float64))


@functools.cache
def counts(scale):
    cells = skewed(round(20_000 * scale), round(15_000 * scale), 200, 2)
    return sp.csr_matrix((np.ceil(cells.data), cells.indices, cells.indptr), cells.shape)


@functools.cache
def graph(scale):
    return skewed(round(200_000 * scale), round(200_000 * scale), 10, 3, np.float64)


@functools.cache
def grid(scale):
    side = round(500 * scale**0.5)
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr")


def labels(x, classes):
    return np.arange(x.shape[0]) % classes


def topics(x):
    model = decomposition.NMF(16, init="random", solver="mu", max_iter=10, tol=0, random_state=0)
    return model.fit_transform(TfidfTransformer().fit_transform(x)).sum(axis=0)


def embedding(x):
    return decomposition.TruncatedSVD(32, n_iter=4, random_state=0).fit(x).singular_values_


def word_classifier(x):
    y = labels(x, 20)
    kept = feature_selection.SelectKBest(feature_selection.chi2, k=x.shape[1] // 2).fit_transform(x, y)
    return naive_bayes.MultinomialNB().fit(kept, y).predict_log_proba(kept).sum(axis=0)


def regression(x):
    y = labels(x, 7)  # The coefficients of a solver that is cut short magnify any rounding. The fit does not.
    return linear_model.Ridge(100, solver="lsqr", max_iter=20, tol=0).fit(x, y).score(x, y)


def near_duplicates(x):
    x = preprocessing.normalize(x)
    similar = x[: x.shape[0] // 50] @ x.T
    return np.asarray(similar.multiply(similar > 0.1).sum(axis=1)).ravel()


def mini_batches(x):
    weights, order = np.zeros((x.shape[1], 8)), np.random.default_rng(0).permutation(x.shape[0])
    for ids in np.array_split(order, 100):
        batch = x[ids]
        weights -= 1e-4 * (batch.T @ (batch @ weights - 1))
    return weights.sum(axis=1)


def single_cells(x):
    x = x[x.getnnz(axis=1) >= 30]
    x = x[:, np.flatnonzero(x.getnnz(axis=0) >= 3)]
    x = (sp.diags(1e4 / x.sum(axis=1).A1) @ x).log1p()
    groups = labels(x, 5)
    means = [x[groups == group].mean(axis=0).A1 for group in range(5)]
    return np.concatenate([*means, x.power(2).mean(axis=0).A1, (x > 0).sum(axis=0).A1])


def propagation(a):
    a = a + a.T + sp.eye_array(a.shape[0])
    scale = sp.diags_array(a.sum(axis=1) ** -0.5)
    step, features = scale @ a @ scale, np.random.default_rng(0).random((a.shape[0], 16))
    for _ in range(5):
        features = step @ features
    return features.sum(axis=1)


def triangles(a):
    a = a[: a.shape[0] // 2, : a.shape[0] // 2]
    lower = sp.tril((a + a.T) > 0, -1, format="csr").astype(np.float32)
    return (lower @ lower).multiply(lower).sum(axis=1)


def spectrum(a):
    laplacian = sp.csgraph.laplacian(a + a.T, normed=True)
    return sp.linalg.expm_multiply(-laplacian.tocsr(), np.ones(a.shape[0]))


def coarsening(k):
    nodes = np.arange(k.shape[0])
    blocks = sp.csr_array((np.ones(len(nodes)), (nodes, nodes // 4)))
    smoothed = blocks - sp.diags_array(0.6 / k.diagonal()) @ k @ blocks
    return (smoothed.T @ k @ smoothed).diagonal()


def diffusion(k):
    step, heat = sp.eye_array(k.shape[0], format="csr") - 0.2 * k, np.ones(k.shape[0])
    for _ in range(100):
        heat = step @ heat
    return heat


PROGRAMS = {
    **dict.fromkeys((topics, embedding, word_classifier, regression), documents),
    **dict.fromkeys((near_duplicates, mini_batches), documents),
    single_cells: counts,
    **dict.fromkeys((propagation, triangles, spectrum), graph),
    **dict.fromkeys((coarsening, diffusion), grid),
}
SMALL_CALLS = "a @ v", "a @ a", "a + a", "a[1]", "a[1, 2]", "a.sum(axis=0)", "a.toarray()", "a.tocsc()"
WAYS = contextlib.nullcontext, accelerated


def race(program, data, repeats):
    """Return the best seconds of SciPy and of the accelerator. They run in turns, after one untimed run."""
    seconds, results = ([], []), []
    for _ in range(1 + repeats):
        for way, times in zip(WAYS, seconds, strict=True):
            with way():
                start = time.perf_counter()
                results.append(program(data))
                times.append(time.perf_counter() - start)
    np.testing.assert_allclose(results[-1], results[0], rtol=1e-3, atol=1e-9)
    return [min(times[1:]) for times in seconds]


def added_seconds(call, repeats):
    """Return how much longer a small call takes with the accelerator on."""
    timer = timeit.Timer(call, globals={"a": sp.eye_array(4, format="csr"), "v": np.ones(4)})
    seconds = [], []
    for _ in range(20 * repeats):
        for way, times in zip(WAYS, seconds, strict=True):
            with way():
                times.append(min(timer.repeat(20, 5)) / 5)
    return statistics.median(np.subtract(seconds[1], seconds[0]))  # by pairs, as the machine's speed drifts


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the programs to time (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each input")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(arguments)
    known = {program.__name__: program for program in PROGRAMS}
    if unknown := set(args.names) - set(known):
        parser.error(f"no program is called {', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if args.repeats < 1 or not args.scale >= 0.001:
        parser.error("--repeats must be at least 1, and --scale at least 0.001")

    print("| program | SciPy | accelerated | times as fast |\n|---|---|---|---|")
    ratios = []
    for name in args.names or known:
        with warnings.catch_warnings(action="ignore"):  # Models are stopped before they converge.
            theirs, ours = race(known[name], PROGRAMS[known[name]](args.scale), args.repeats)
        ratios.append(theirs / ours)
        print(f"| {name} | {theirs * 1e3:.0f} ms | {ours * 1e3:.0f} ms | {ratios[-1]:.2f} |", flush=True)
    print(f"\n{statistics.geometric_mean(ratios):.2f} in geometric mean, and {min(ratios):.2f} at least")
    added = ", ".join(f"`{call}` {added_seconds(call, args.repeats) * 1e9:.0f}" for call in SMALL_CALLS)
    print(f"Nanoseconds added to a call that is left to SciPy: {added}")


if __name__ == "__main__":
    sys.exit(main())
