"""Enrolments and tests from other sources than the training data, for Ma and others' experiment."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.adaptation import load_or_train_model
from benchmarks.speech import Split, extract_split
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.labelled import LABEL_DTYPE, LabelledVoiceprints

_DIM = 600
_TESTS, _ENROLMENTS = 1000, 60_000


@dataclass(frozen=True)
class Experiment:
    label: str
    training: LabelledVoiceprints
    enrolments: Voiceprints  # Each recording is a separate enrolment, as in the paper.
    enrolment_speakers: Array
    tests: Voiceprints
    test_speakers: Array


def load_real_experiment(speech: Path) -> Experiment:
    """A model trained on wideband speech; half of the speakers, on both sides, come through the telephone line."""
    model, parts = load_or_train_model(speech, "wideband"), []
    for split in ("dev", "accent", "crowd"):
        wideband, narrowband = (
            extract_split(model, speech / f"{split}.tsv", telephone=telephone) for telephone in (False, True)
        )
        telephone_speakers = np.unique(wideband.speakers)[::2]
        parts.append(
            Split.concatenate(
                [
                    wideband[~np.isin(wideband.speakers, telephone_speakers)],
                    narrowband[np.isin(narrowband.speakers, telephone_speakers)],
                ]
            )
        )
    dev = parts[0]
    enrolled, tests = Split.concatenate([dev[dev.first_session], *parts[1:]]), dev[~dev.first_session]
    assert model.training
    label = f"real speech, {len(enrolled.speakers):,} × {len(tests.speakers):,} trials"
    return Experiment(
        label, model.training.draw_sample(), enrolled.voiceprints, enrolled.speakers, tests.voiceprints, tests.speakers
    )


def simulate_experiment() -> Experiment:
    """Gaussian i-vectors of the paper's size: two corpora of four sources each, with a mean shift for each source.

    The sizes of the variances were chosen to put the unadapted EER near the paper's. The gain from adapting follows
    from the size of the shifts, so it shows that the method works, and not how much it would help on real audio.
    """
    rng = np.random.default_rng(0)
    between = np.sqrt(3 * np.exp(-np.arange(_DIM) / 45) + 0.01).astype("f")

    def draw_recordings(speaker_means: Array, speaker_ids: Array) -> Array:
        # Most recordings are good and a few are very poor, as in real corpora.
        noise = rng.lognormal(-0.25, 0.7, (len(speaker_ids), 1)).astype("f")
        return speaker_means[speaker_ids] + noise * rng.standard_normal((len(speaker_ids), _DIM), "f")

    labels = np.zeros(33_000, LABEL_DTYPE)
    labels["person"] = np.arange(len(labels)) // 12
    training = draw_recordings(rng.standard_normal((labels["person"][-1] + 1, _DIM), "f") * between, labels["person"])
    speakers = _ENROLMENTS // 6
    speaker_means = rng.standard_normal((speakers, _DIM), "f") * between
    shifts = 0.9 * rng.standard_normal((2, 1, _DIM), "f") + 0.45 * rng.standard_normal((2, 4, _DIM), "f")

    def draw_voiceprints(speaker_ids: Array) -> Voiceprints:
        return Voiceprints.from_embeddings(
            draw_recordings(speaker_means, speaker_ids)
            + shifts[speaker_ids % 2, rng.integers(4, size=len(speaker_ids))],
            60,
        )

    speaker_ids, test_speakers = np.arange(_ENROLMENTS) // 6, rng.permutation(speakers)[:_TESTS]
    label = f"simulated, {_ENROLMENTS:,} × {_TESTS:,} trials"
    return Experiment(
        label,
        LabelledVoiceprints(Voiceprints.from_embeddings(training, 60), labels),
        draw_voiceprints(speaker_ids),
        speaker_ids,
        draw_voiceprints(test_speakers),
        test_speakers,
    )
