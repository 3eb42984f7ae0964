"""The decision policy, on simulated embeddings with known speakers and channels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.population import simulate_voiceprints
from voxsieve_engine.common.arrays import find_top_k
from voxsieve_engine.decision.appearances import select_appearances
from voxsieve_engine.decision.cohort import estimate_cohort
from voxsieve_engine.decision.policy import NEIGHBOR_COUNT, DecisionPolicy, compute_possible_rate
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.backend import Backend
from voxsieve_engine.scoring.scorer import Scorer

DIM = 128
COSINE_POLICY = DecisionPolicy(Scorer(Backend.create_identity(DIM), "cosine"))


def simulate_channel_voiceprints(rng, voices, channel=0.0):
    return Voiceprints.from_embeddings((voices + 0.5 * rng.standard_normal(voices.shape) + channel).astype("f"), 10)


def enroll(policy, voiceprints):
    return policy.prepare_speakers(voiceprints, np.ones(len(voiceprints), int))


def search(policy, query, speakers, false_alarm=0.01):
    neighbors = speakers[find_top_k(speakers.rows @ query.rows, NEIGHBOR_COUNT)]
    return policy.decide(query, neighbors, false_alarm, len(speakers)), float(neighbors.rows[0] @ query.rows)


def search_all(policy, voiceprints, speakers, false_alarm=0.01):
    queries = policy.prepare_queries(voiceprints)
    return np.array([search(policy, queries[row], speakers, false_alarm)[0].outcome for row in range(len(queries))])


def find_appearances(policy, voiceprints, voices):
    query = policy.prepare_queries(voiceprints)[0]
    order = find_top_k(scores := voices.rows @ query.rows, len(voices))
    listed, matched, are_leads = select_appearances(
        policy, query, scores[order], lambda indexes: voices[order[indexes]], len(voices), 0.01, 0.9
    )
    return set(order[listed].tolist()), set(order[list(matched)].tolist()), are_leads


@pytest.fixture(scope="module")
def plda_policy(model):
    return DecisionPolicy(Scorer(model.backend, "plda"))


@pytest.mark.parametrize("channel_scale", [0, 1, 4])
@pytest.mark.parametrize(("size", "distractor_count"), [(3, 0), (5, 0), (20, 0), (5, 300), (20, 300)])
def test_a_shared_channel_raises_no_false_alarms_and_keeps_the_hits(channel_scale, size, distractor_count):
    rng = np.random.default_rng(size)
    channel, voices = channel_scale * rng.standard_normal(DIM), rng.standard_normal((size + distractor_count, DIM))
    has_channel = np.arange(len(voices))[:, None] < size
    speakers = enroll(COSINE_POLICY, simulate_channel_voiceprints(rng, voices, has_channel * channel))
    nontargets = simulate_channel_voiceprints(rng, rng.standard_normal((200, DIM)), channel)
    outcomes = search_all(COSINE_POLICY, nontargets, speakers)
    assert np.mean(outcomes == "match") <= 0.01
    assert np.mean(outcomes != "no_match") <= compute_possible_rate(0.01)
    outcomes = set(search_all(COSINE_POLICY, simulate_channel_voiceprints(rng, voices[:size], channel), speakers))
    # A cohort that mixes an extreme channel with the distractors has the largest margin, which some targets miss.
    assert outcomes <= ({"match", "possible"} if distractor_count and channel_scale == 4 else {"match"})


@pytest.mark.parametrize("size", [3, 4])
def test_a_few_speakers_on_a_strong_channel_form_a_cohort_among_distractors(size):
    rng = np.random.default_rng(0)
    channel, voices = 4 * rng.standard_normal(DIM), rng.standard_normal((size + 300, DIM))
    speakers = enroll(
        COSINE_POLICY, simulate_channel_voiceprints(rng, voices, (np.arange(size + 300) < size)[:, None] * channel)
    )
    nontargets = simulate_channel_voiceprints(rng, rng.standard_normal((100, DIM)), channel)
    assert "match" not in search_all(COSINE_POLICY, nontargets, speakers)
    assert "no_match" not in search_all(
        COSINE_POLICY, simulate_channel_voiceprints(rng, voices[:size], channel), speakers
    )


@pytest.mark.parametrize("dim", [16, 32])
@pytest.mark.parametrize("size", [3, 5, 20])
def test_the_rate_holds_for_low_dimensional_embeddings(dim, size):
    policy, rng, outcomes = DecisionPolicy(Scorer(Backend.create_identity(dim), "cosine")), np.random.default_rng(0), []
    for _ in range(40):
        voiceprints = simulate_channel_voiceprints(rng, rng.standard_normal((size + 20, dim)))
        outcomes += search_all(policy, voiceprints[size:], enroll(policy, voiceprints[:size])).tolist()
    assert outcomes.count("match") / len(outcomes) <= 0.02


def test_the_cohort_equals_a_derivation_with_loops():
    rng = np.random.default_rng(0)
    vectors = enroll(COSINE_POLICY, simulate_channel_voiceprints(rng, rng.standard_normal((9, DIM)), 0.5))
    query, *others = [row / np.linalg.norm(row) for row in vectors.rows[:, :DIM].astype(float)]
    cosines = sorted(query @ other for other in others[1:])
    gaps = []
    for speaker in others:
        nearest = sorted((speaker @ other for other in others if other is not speaker), reverse=True)
        gaps.append(nearest[0] - sum(nearest[1:5]) / 4)
    cohort = estimate_cohort(vectors[0], vectors[1], vectors[2:])
    assert cohort.location == pytest.approx(sum(cosines[-4:]) / 4, abs=1e-5)
    assert cohort.margin_terms[:2] == pytest.approx((np.std(cosines), np.mean(gaps)), abs=1e-5)


@given(seed=st.integers(0, 1000), size=st.integers(1, 30), is_calibrated=st.booleans(), is_target=st.booleans())
def test_the_outcome_follows_the_threshold_and_the_rate(model, plda_policy, seed, size, is_calibrated, is_target):
    policy = plda_policy if is_calibrated else DecisionPolicy(Scorer(Backend.create_identity(model.dim), "cosine"))
    speakers = enroll(policy, simulate_voiceprints(model, np.arange(size), seed))
    query = policy.prepare_queries(simulate_voiceprints(model, [0 if is_target else size], seed + 1))[0]
    ranks = []
    for false_alarm in (1e-6, 1e-3, 0.01, 0.5):
        decision, score = search(policy, query, speakers, false_alarm)
        assert (decision.outcome == "match") == (decision.threshold is not None and score >= decision.threshold)
        assert (decision.outcome == "possible") == (decision.limitation is not None)
        ranks.append(["no_match", "possible", "match"].index(decision.outcome))
    assert ranks == sorted(ranks)


@pytest.mark.parametrize("other_count", [2, 20])
@pytest.mark.parametrize(
    ("name_count", "expected"), [(2, {"match"}), (3, {"match", "possible"}), (4, {"match", "possible"})]
)
def test_duplicate_names_do_not_hide_a_person(other_count, name_count, expected):
    rng = np.random.default_rng(0)
    voices = rng.standard_normal((1 + other_count, DIM))
    speakers = enroll(
        COSINE_POLICY, simulate_channel_voiceprints(rng, np.repeat(voices, [name_count] + [1] * other_count, 0))
    )
    assert set(search_all(COSINE_POLICY, simulate_channel_voiceprints(rng, voices[[0] * 10]), speakers)) <= expected


@pytest.mark.parametrize(("name_count", "expected"), [(2, "match"), (12, "possible")])
def test_a_calibrated_model_finds_a_person_who_has_every_name(model, plda_policy, name_count, expected):
    speakers = enroll(plda_policy, simulate_voiceprints(model, [0] * name_count))
    assert search_all(plda_policy, simulate_voiceprints(model, [0, 1], 1), speakers).tolist() == [expected, "no_match"]


@pytest.mark.parametrize("size", [1, 2])
def test_an_uncalibrated_model_gives_only_leads_without_a_cohort(size):
    rng = np.random.default_rng(0)
    voices = rng.standard_normal((3, DIM))
    speakers = enroll(COSINE_POLICY, simulate_channel_voiceprints(rng, voices[:size]))
    queries = COSINE_POLICY.prepare_queries(simulate_channel_voiceprints(rng, voices))
    assert search(COSINE_POLICY, queries[0], speakers)[0] == ("possible", None, "too_few_speakers")
    assert search(COSINE_POLICY, queries[2], speakers)[0] == ("no_match", None, None)


def test_calibrated_cosine_scoring_needs_a_cohort(model):
    policy = DecisionPolicy(Scorer(model.backend, "cosine"))
    assert search_all(
        policy, simulate_voiceprints(model, [0], 1), enroll(policy, simulate_voiceprints(model, [0]))
    ).tolist() == ["possible"]


def test_an_archive_of_one_person_gives_leads_without_a_pair_test():
    rng = np.random.default_rng(0)
    voices = np.repeat(rng.standard_normal((2, DIM)), [31, 1], axis=0)
    archive = enroll(COSINE_POLICY, simulate_channel_voiceprints(rng, voices[1:]))
    listed, matched, are_leads = find_appearances(COSINE_POLICY, simulate_channel_voiceprints(rng, voices[:1]), archive)
    assert (listed, matched, are_leads) == (set(range(30)), set(), True)


def test_calibration_on_the_users_audio_gives_the_plain_threshold(model):
    policy = DecisionPolicy(Scorer(replace(model.backend, is_user_calibrated=True), "plda"))
    query = policy.prepare_queries(simulate_voiceprints(model, [0], 1))[0]
    decision, _ = search(policy, query, enroll(policy, simulate_voiceprints(model, np.arange(50))), 0.001)
    assert decision == ("match", pytest.approx(np.log(50_000)), None)


@pytest.mark.parametrize("channel_scale", [0, 1, 2])
@pytest.mark.parametrize("appearance_count", [0, 1, 7, 150])
def test_an_archive_gives_every_appearance_at_the_requested_precision(channel_scale, appearance_count):
    rng = np.random.default_rng(1)
    channel, speakers = channel_scale * rng.standard_normal(DIM), rng.standard_normal((100, DIM))
    voices = np.repeat(speakers, [appearance_count] + [3] * 99, axis=0)
    archive = enroll(COSINE_POLICY, simulate_channel_voiceprints(rng, voices, channel))
    listed, matched, are_leads = find_appearances(
        COSINE_POLICY, simulate_channel_voiceprints(rng, speakers[:1], channel), archive
    )
    assert matched >= set(range(appearance_count))
    assert len(matched) <= 1.01 * appearance_count
    # With no appearance, an archive on a strong channel looks like an archive of one person, which gives leads.
    assert are_leads == (channel_scale == 2 and not appearance_count)
    assert are_leads or len(listed) <= 1 + 1.1 * appearance_count
