"""Trains a model from labelled audio."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.parallel import map_in_parallel
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.common.threads import limit_blas_threads
from voxsieve_engine.embedding.ivector.extractor import BandModel, IvectorExtractor
from voxsieve_engine.embedding.kernel.model import KernelModel
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Backend
from voxsieve_engine.scoring.labelled import LabelledVoiceprints, TrainingSet
from voxsieve_engine.training.backend import fit_backend, fit_calibrated_backend, fit_narrowband_transform
from voxsieve_engine.training.corpus import Corpus
from voxsieve_engine.training.denoiser import fit_denoiser
from voxsieve_engine.training.ivectors import BandTrainer
from voxsieve_engine.training.kernel import fit_kernel

StepRunner = Callable[[str, Sequence[Callable[[], None]]], None]

_BACKEND_EXAMPLES = 100_000
_KEPT_EXAMPLES = 30_000


def train_model(corpus: Corpus, name: str, *, jobs: int = 1, progress: Progress = ignore_progress) -> Model:
    """Every step is kept in the corpus's workspace, so an interrupted run resumes."""

    def run_steps(title: str, steps: Sequence[Callable[[], None]]) -> None:
        on_progress = progress(title, len(steps))
        # Several steps share the cores as processes. A single step uses them as BLAS threads.
        with limit_blas_threads(jobs if len(steps) == 1 else 1):
            for _ in map_in_parallel(partial(_run_step, steps), range(len(steps)), jobs):
                on_progress(1)

    run_steps("Analysing audio", [partial(corpus.analyse_group, group) for group in corpus.group_indexes])
    if not any(len(corpus.read_examples(group)) for group in corpus.group_indexes):
        raise ModelError("; ".join(["no recording in the manifest has usable speech", *corpus.read_errors()[:1]]))
    if model := corpus.base:
        groups = (corpus.read_examples(group) for group in corpus.group_indexes)
    else:
        model = _train_extractor(corpus, name, run_steps)
        groups = (corpus.workspace.read(f"embeddings-{group}", LabelledVoiceprints) for group in corpus.group_indexes)
    fraction = _BACKEND_EXAMPLES / sum(len(corpus.read_examples(group)) for group in corpus.group_indexes)
    data = LabelledVoiceprints.concatenate([_subsample_examples(examples, fraction) for examples in groups])
    on_progress = progress("Fitting and calibrating the back end", 1)
    transforms = None, fit_narrowband_transform(data) if model.extractor.band_count > 1 else None
    denoiser = fit_denoiser(data, transforms)
    backend = fit_calibrated_backend(
        data, partial(fit_backend, transforms=transforms, dim=corpus.recipe.lda_dim, denoiser=denoiser)
    )
    on_progress(1)
    return model.replace_backend(
        backend, TrainingSet.from_voiceprints(_subsample_examples(data, _KEPT_EXAMPLES / len(data))), name
    )


def _run_step(steps: Sequence[Callable[[], None]], index: int) -> None:
    steps[index]()


def _train_extractor(corpus: Corpus, name: str, run_steps: StepRunner) -> Model:
    recipe, workspace = corpus.recipe, corpus.workspace
    trainers = [BandTrainer(corpus, band) for band in _select_trainable_bands(corpus)]
    fits = [trainer.fit_ubm for trainer in trainers]
    if recipe.kernel.enabled:
        fits.insert(0, partial(workspace.run_step, "kernel", partial(fit_kernel, corpus, recipe.kernel)))
    run_steps("Fitting Gaussians", fits)
    run_steps(
        "Gathering statistics",
        [partial(trainer.accumulate_statistics, group) for trainer in trainers for group in corpus.group_indexes],
    )
    for iteration in range(recipe.variability_iterations + 1):
        title = f"Total variability, iteration {iteration} of {recipe.variability_iterations}"
        run_steps(title, [partial(trainer.fit_variability, iteration) for trainer in trainers])
    extractor = IvectorExtractor([trainer.build_band_model() for trainer in trainers])
    pairs = list(zip(trainers, extractor.band_models, strict=True))
    run_steps(
        "Extracting voiceprints",
        [
            partial(workspace.run_step, f"embeddings-{group}", partial(_embed_group, corpus, pairs, group))
            for group in corpus.group_indexes
        ],
    )
    kernel = workspace.read("kernel", KernelModel) if recipe.kernel.enabled else None
    return Model(name, corpus.detector, extractor, kernel, Backend.create_identity(extractor.dim), None)


def _select_trainable_bands(corpus: Corpus) -> list[int]:
    """A corpus of telephone speech has no data for a wideband model."""
    examples = LabelledVoiceprints.concatenate([corpus.read_examples(group) for group in corpus.group_indexes])
    narrowband = examples.voiceprints.narrowband[examples.is_original]
    bands = list(range(len(corpus.recipe.band_features)))
    return bands[-1:] if narrowband.mean() > 0.8 else bands


def _embed_group(corpus: Corpus, bands: list[tuple[BandTrainer, BandModel]], group: int) -> LabelledVoiceprints:
    examples = corpus.read_examples(group)
    embeddings, has_embedding = np.zeros((len(examples), corpus.recipe.rank), np.float32), np.zeros(len(examples), bool)
    for trainer, band_model in bands:
        rows, embeddings[rows] = trainer.compute_embeddings(band_model, group)
        has_embedding |= rows
    return LabelledVoiceprints(replace(examples.voiceprints, embeddings=embeddings), examples.labels)[has_embedding]


def _subsample_examples(data: LabelledVoiceprints, fraction: float) -> LabelledVoiceprints:
    """A random subset, in which each copy still follows its original."""
    original_indexes = np.cumsum(data.is_original)
    draws = np.random.default_rng(0).random(len(data) + 1)
    return data[draws[original_indexes] < fraction]
