"""Trains the utterance kernel: a UBM, a MAP model of each speaker, eigenvoices, and KLSH's anchors."""

import numpy as np

from voxsieve_engine.embedding.ivector.gmm import fit_gmm
from voxsieve_engine.embedding.kernel.eigenvoices import Eigenvoices
from voxsieve_engine.embedding.kernel.hashing import ANCHOR_COUNT, KernelHasher
from voxsieve_engine.embedding.kernel.model import KernelModel
from voxsieve_engine.training.corpus import Corpus
from voxsieve_engine.training.recipe import KernelRecipe

_MAX_SPEAKERS = 5000  # The paper has 1,500.
_ANCHOR_FRAMES = 500


def fit_kernel(corpus: Corpus, recipe: KernelRecipe) -> KernelModel:
    set_index = len(corpus.recipe.band_features)
    sample = recipe.features.split_columns(corpus.sample_frames(set_index, recipe.gaussians))[1]
    ubm = fit_gmm(sample, recipe.gaussians, final_iterations=corpus.recipe.ubm_iterations)
    statistics, excerpts = [], []
    for group in corpus.group_indexes:
        speakers, frames = corpus.read_examples(group).speakers, corpus.read_frames(set_index, group)
        for speaker in np.unique(speakers):
            speaker_frames = np.concatenate([frames[row] for row in np.flatnonzero(speakers == speaker)], dtype="f")
            if len(speaker_frames := recipe.features.split_columns(speaker_frames)[1]):
                statistics.append(ubm.accumulate_statistics(speaker_frames))
                excerpts.append(speaker_frames[:_ANCHOR_FRAMES].copy())
        if len(statistics) >= _MAX_SPEAKERS:
            break
    eigenvoices = Eigenvoices.fit(ubm, np.array(statistics), recipe.rank)
    anchor_indexes = np.random.default_rng(0).permutation(len(excerpts))[:ANCHOR_COUNT]
    anchors = np.array([eigenvoices.compute_statistics(excerpts[index]) for index in anchor_indexes])
    return KernelModel(recipe.features, eigenvoices, KernelHasher.fit(anchors))
