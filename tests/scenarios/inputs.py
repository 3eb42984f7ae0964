"""Input files for scenarios."""

import numpy as np

from tests.support.population import simulate_voiceprints
from tests.support.samples import encode_wav


def write_vectors(path, model, speakers, owners, seed=0, **columns):
    voiceprints = simulate_voiceprints(model, owners, seed)
    columns = {
        "embeddings": voiceprints.embeddings,
        "seconds": voiceprints.seconds,
        "model": model.fingerprint,
    } | columns
    np.savez(path, speakers=speakers, **columns)
    return path


def write_wav(path, samples):
    path.write_bytes(encode_wav(samples))
    return path
