"""Extraction of many recordings on several cores."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.parallel import map_in_parallel
from voxsieve_engine.common.threads import limit_blas_threads
from voxsieve_engine.extraction.batch import Extraction, extract_recordings
from voxsieve_engine.extraction.segments import split_batches
from voxsieve_engine.models.model import Model

_BATCH_RECORDINGS = 64  # A batch reads the i-vector matrices, 15 MB, once.


def extract_batches(
    model: Model,
    audios: Sequence[Audio],
    *,
    kernel: bool,
    jobs: int,
    extract: Callable[..., list[Extraction]] = extract_recordings,
) -> Iterator[list[Extraction]]:
    """`extract` has the signature of `extract_recordings`."""
    size = min(_BATCH_RECORDINGS, max(8, len(audios) // (2 * jobs)))
    batches = split_batches(audios, size if jobs > 1 else _BATCH_RECORDINGS)
    if jobs > 1 and len(batches) > 1:
        with limit_blas_threads(1):
            model.extractor.warm_up()  # The workers then share one copy: i-vector matrices, or an onnxruntime session.
    return map_in_parallel(partial(extract, model, kernel=kernel), batches, jobs)
