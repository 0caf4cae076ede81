"""What plans, traces and profiles tell of backward."""

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.tools.profiler import profiling

IDS = np.array([1, 4])
BATCH = sd.eye(2, 30)


def line_of(function):
    return function.__code__.co_firstlineno


def events_of(how, step, w):
    if how == "plan":
        return sd.plan(step, w).events
    with sd.trace() as calls:
        step(w)
    return calls.events


def stepping(*terms, **request):
    """Return a step whose loss is the sum of the terms, and its table."""

    def step(w):
        w.attach_grad(**request)
        with sd.record():
            loss = sum(term(w).sum() for term in terms)
        loss.backward()

    return step, sd.array(np.ones((30, 4)))


@pytest.mark.parametrize("how", ["plan", "trace"])
def test_a_backward_call_names_its_forward_line(how):
    def step(w):
        w.attach_grad()
        with sd.record():
            scores = BATCH @ w
            loss = sd.tanh(scores).sum()
        loss.backward()

    events = events_of(how, step, sd.array(np.ones((30, 4))))
    assert [event.backward for event in events] == [False] * 3 + [True] * (len(events) - 3)
    assert {event.lineno - line_of(step) for event in events[3:]} == {3, 4}
    assert (events[-1].output.stype, events[-1].lineno) == ("row_sparse", line_of(step) + 3)
    assert f"test_plan_backward.py:{line_of(step) + 3} (backward)" in str(events[-1])


def test_a_fallback_in_backward_is_refused_and_logged_under_each_forward_line(caplog):
    twice = sd.Operator(
        name="twice",
        dense=lambda x: 2 * x,
        describe=sd.negative.describe,
        rule=sd.rules.same_storage(),
        grads=(lambda grad, out, x: grad + 0 * sd.cos(sd.eye(3)),),
    )
    w = sd.array(np.ones((3, 3)))
    w.attach_grad()
    with sd.record():
        first = twice(w)
        second = twice(first)
    lines = [y._node.site[1] for y in (second, first)]
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError, match=rf":{lines[0]} \(backward\)"):
        second.backward()
    second.backward()
    assert [record.args[0].lineno for record in caplog.records] == lines


READS = [
    lambda w: w[IDS],
    lambda w: BATCH @ w,
]
DENSE_USES = [
    lambda w: w * w,
    lambda w: sd.norm(w),
    lambda w: w.mean(axis=0),
    lambda w: np.ones((2, 4)) @ w.T,
    lambda w: (w - w.mean(axis=0))[IDS],
    lambda w: sd.softmax(w, axis=0)[IDS],
]


@pytest.mark.parametrize("how", ["plan", "trace"])
@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("use", DENSE_USES)
def test_the_line_that_turns_a_gradient_dense_gets_a_note(how, read, use):
    for terms in ((read, use), (use, read)):
        with sd.config(fallback="raise"):
            events = events_of(how, *stepping(*terms))
        (note,) = [event for event in events if event.advice]
        assert (note.lineno, note.is_fallback) == (line_of(use), False)
        assert "row_sparse gradient of a float64[30, 4] table dense" in str(note)


def test_the_note_follows_a_table_through_other_calls():
    def loss(w):
        scaled = 2 * w
        penalty = abs(scaled).sum()
        return scaled[IDS].sum() + penalty

    plan = sd.plan(*stepping(loss))
    assert f":{line_of(loss) + 2} (backward): absolute turns" in str(plan).splitlines()[-1]
    assert "absolute turns" in plan._repr_html_() and plan.fallbacks == []


@pytest.mark.parametrize(
    "step",
    [
        stepping(*READS),
        stepping(DENSE_USES[0]),
        stepping(READS[0], DENSE_USES[0], stype="dense"),
        stepping(lambda w: (np.ones((9, 30)) @ w)[IDS]),
        stepping(lambda w: w[IDS] * w[IDS]),
    ],
)
def test_no_note_where_no_gradient_turns_dense(step):
    assert not any(event.advice for event in events_of("trace", *step))


def test_a_profile_has_the_note_and_no_fallback():
    step, w = stepping(READS[0], DENSE_USES[0])
    with profiling() as profile, sd.trace() as calls:
        step(w)
        step(w)
    assert profile.total("fallbacks") == 0
    assert [(site.lineno, len(site.notes)) for site in profile.sites if site.notes] == [
        (line_of(DENSE_USES[0]), 1)
    ]
    for text in (str(profile), repr(calls)):
        assert "multiply turns the row_sparse gradient" in text.splitlines()[-1]


@pytest.mark.parametrize("use", [lambda x: -x, lambda x: 2 * x, sd.tril, lambda x: x / np.ones(300)])
def test_a_broadcast_head_does_not_lift_the_limit_in_a_run_or_a_plan(use):
    def step(x):
        x.attach_grad()
        with sd.record():
            loss = use(x).sum()
        loss.backward()

    with sd.config(densify_limit=50_000):
        assert sd.plan(step, sd.eye(300)).over_limit
        with pytest.raises(sd.DensifyError, match="stored_only"):
            step(sd.eye(300))
