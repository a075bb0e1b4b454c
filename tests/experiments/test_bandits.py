"""Choices with rewards that no simulation made, and the choice model that scores them."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, softmax

import jaxcomp as jc
from jaxcomp import experiments as ex
from jaxcomp.experiments import _softmax

ARMS = np.arange(1.0, 7)


def choices(rng, weights, trials):
    person = np.arange(len(weights)).repeat(trials)
    features = rng.normal(size=(len(person), 5, 2))
    chances = 0.9 * softmax(np.einsum("tof,tf->to", features, weights[person]), 1) + 0.02
    return features, rng.multinomial(1, chances).argmax(1), person


def test_one_persons_weights_are_those_of_a_general_optimiser():
    features, chosen, person = choices(np.random.default_rng(0), np.array([[4.0, -1]]), 3000)

    def loss(theta):
        attentive = softmax(features @ theta[:2], 1)[range(3000), chosen]
        return -np.log((1 - expit(theta[2])) * attentive + expit(theta[2]) / 5).sum()

    best = optimize.minimize(loss, [1, 0, -2]).x
    np.testing.assert_allclose(_softmax.fit(features, chosen, person, 1)[0], best, atol=0.05)


def test_people_differ_and_borrow_from_each_other():
    rng = np.random.default_rng(0)
    weights = rng.normal([2, 0], [1, 0], (60, 2))
    found = _softmax.fit(*choices(rng, weights, 40), 61)
    assert np.corrcoef(found[:60, 0], weights[:, 0])[0, 1] > 0.8
    assert found[:, 1].std() < 0.1  # Forty choices alone would leave about 0.25.
    np.testing.assert_allclose(found[60, :2], weights.mean(0), atol=0.3)


def test_a_held_out_choice_does_not_help_to_predict_itself():
    features, chosen, person = choices(np.random.default_rng(0), np.zeros((40, 2)), 10)
    train = np.arange(5)[:, None] != np.arange(400) % 5
    assert -0.1 < _softmax.held_out(features, chosen, person, train).mean() - np.log(1 / 5) < 0


def replayed(observers, model, arms, rewards):
    push = np.where(np.array(arms)[None, ..., None] == ARMS, np.inf, 0)
    feedback = np.broadcast_to(np.array(rewards)[None, ..., None], push.shape)
    return observers._explore(model, ARMS, feedback, push, 0.0)


@pytest.mark.slow
def test_a_chooser_has_the_beliefs_of_learn():
    arms, rewards = [2.0, 5, 3, 6, 1], [-0.7, 0.6, -0.1, 1.2, -1.0]
    walk = replayed(ex.Observers(scale=1), "rbf", [arms], [rewards])
    prior = jc.Prior(span=(1, 6), scale=1)
    seen = jc.learn([jc.RBF], np.array(arms), np.array(rewards), prior=prior, y_error=0.05)
    np.testing.assert_allclose(walk.mean[0, 0, range(5), np.int32(arms) - 1], seen.mean, atol=0.08)


@pytest.mark.slow
def test_what_was_learnt_carries_over_and_later_rounds_change_nothing():
    arms, rising = [[1.0, 6, 3, 4]] * 5, 0.4 * (np.array([1.0, 6, 3, 4]) - 3.5)
    rewards = [rising, -rising, rising, -rising, rising]
    observers = ex.Observers(scale=1)
    mean = replayed(observers, "independent", arms, rewards).mean[0]
    # After one poor reward on the left, it comes to expect a good one on the right.
    assert mean[0, 1, 5] == 0 and mean[4, 1, 5] > 0.25
    other = replayed(observers, "independent", arms, [*rewards[:4], 9 * rising]).mean[0]
    np.testing.assert_array_equal(other[:4], mean[:4])
    forgetful = replayed(ex.Observers(scale=1, carry_over=False), "independent", arms, rewards)
    np.testing.assert_allclose(forgetful.mean[0, 4], mean[0], atol=1e-9)


@pytest.fixture(scope="module")
def sticky():
    """People who take the last arm again, or else any of the others but the third."""
    rng, rows = np.random.default_rng(0), []
    for person, block in np.ndindex(8, 5):
        for step in range(4 if (person, block) != (0, 2) else 3):
            again = step and rng.random() < 0.7
            arm = rows[-1][3] if again else rng.choice([1, 2, 4, 5, 6])
            rows.append((person, block + 8, step, arm, rng.normal(30, 10)))
    return pd.DataFrame(rows, columns=["participant", "block", "step", "x", "y"])


@pytest.mark.slow
def test_rewards_alone_are_enough_in_any_order_and_unit(sticky, few_draws):
    study = ex.analyse("bandit", sticky)
    overall = study.comparison.overall.set_index("family")
    assert set(overall.index) == {*ex.FAMILIES, "independent", *ex.NULLS}
    first = sticky["step"] == 0
    repeats = (sticky["x"] == sticky["x"].shift())[~first]
    rate = repeats.mean()
    best = np.log(np.where(repeats, rate, (1 - rate) / 5)).sum() + first.sum() * np.log(1 / 6)
    assert overall.loc["mean", "pseudo_r2"] == pytest.approx(
        1 - best / (len(sticky) * np.log(1 / 6)), abs=0.03
    )
    moved = sticky.assign(y=1000 + 16 * sticky["y"]).sample(frac=1, random_state=0)
    again = ex.analyse("bandit", moved).comparison.overall.set_index("family")
    pd.testing.assert_series_equal(
        again["pseudo_r2"][overall.index], overall["pseudo_r2"], atol=1e-3
    )
    assert "pseudo_r2" in str(study) and study.plot().axes
    with pytest.raises(ValueError, match="Give the stimuli"):
        ex.discriminate(study)
