"""Resolves the value of `--model` to a model."""

import mmap
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.embedding.external import ExternalExtractor
from voxsieve_engine.embedding.neural.conventions import Convention
from voxsieve_engine.features.speech import load_shipped_detector
from voxsieve_engine.models.model import MAGIC, Model
from voxsieve_engine.models.onnx_files import CONVENTIONS, build_extractor
from voxsieve_engine.models.registry import PINNED_MODELS, SEGMENTATION_MODEL
from voxsieve_engine.scoring.backend import Backend

SHIPPED_MODEL_PATH = Path(__file__).with_name("default.vxm")


def open_model(name: str | Path | None) -> Model:
    """`name` is `default`, a .vxm file, or `[CONVENTION:]SOURCE[#OUTPUT]` for an ONNX network.

    SOURCE is a file, a pinned model's name, or `OWNER/REPOSITORY[/FILE][@REVISION]` on Hugging Face.
    """
    if name in (None, "default"):
        return _load_shipped_model()
    try:
        return _load_model(*_parse_name(str(name)))
    except OSError as error:
        short_names = ", ".join(["default", *(name for name, pin in PINNED_MODELS.items() if pin.convention)])
        raise ModelError(
            f"{name}: {error.strerror}; a model is a file, OWNER/REPOSITORY or one of: {short_names}"
        ) from None
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None


def pull_model(name: str) -> Path:
    """Put the model `name` in the cache, replacing corrupt files, and return its path."""
    if name == "default":
        return SHIPPED_MODEL_PATH
    source, _, _ = _parse_name(name)
    if source not in PINNED_MODELS and not _is_hub_reference(source):
        raise ModelError(f"cannot pull {name}: expected OWNER/REPOSITORY or one of: {', '.join(PINNED_MODELS)}")
    return download_model(source, repair=True)


def download_model(source: str, *, repair: bool = False) -> Path:
    """Return the cached path of a pinned model or hub reference, with its external data files beside it."""
    # huggingface_hub and onnx are slow to import, and the shipped model needs neither.
    from voxsieve_engine.embedding.neural.graph import list_external_files
    from voxsieve_engine.models import hub

    if pin := PINNED_MODELS.get(source):
        return hub.download_file(pin.file, source, repair=repair)
    file = hub.resolve_reference(source)
    path = hub.download_file(file, source, repair=repair)
    filename = PurePosixPath(file.filename)
    commit = path.parents[len(filename.parts) - 1].name  # The cache's layout is snapshots/COMMIT/FILENAME.
    for location in list_external_files(path.read_bytes()):
        data_file = replace(file, filename=str(filename.parent / location), revision=commit)
        hub.download_file(data_file, source, repair=repair)
    return path


def read_segmentation_network() -> bytes:
    try:
        return download_model(SEGMENTATION_MODEL).read_bytes()
    except (ModelError, OSError) as error:
        raise ModelError(f"separating speakers needs the segmentation model: {error}") from None


def build_external_model(dim: int) -> Model:
    return Model("external", load_shipped_detector(), ExternalExtractor(dim), None, Backend.create_identity(dim), None)


@cache
def _load_shipped_model() -> Model:
    with SHIPPED_MODEL_PATH.open("rb") as file:  # Mapping the file saves a copy of 17 MB.
        return Model.from_bytes(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _parse_name(name: str) -> tuple[str, Convention | None, str | None]:
    """Split `[CONVENTION:]SOURCE[#OUTPUT]`. An existing file's path may itself contain `#`."""
    convention = next((prefix for prefix in CONVENTIONS if name.startswith(f"{prefix}:")), None)
    source = name.removeprefix(f"{convention}:")
    if "#" not in source or Path(source).expanduser().is_file():
        return source, convention, None
    source, _, output_name = source.rpartition("#")
    return source, convention, output_name


def _load_model(source: str, convention: Convention | None, output_name: str | None) -> Model:
    path = Path(source).expanduser()
    pin = None if path.is_file() else PINNED_MODELS.get(source)
    if pin and not pin.convention:
        raise ModelError("this model finds speaker turns and makes no voiceprints; choose a speaker model")
    if pin and convention not in (None, pin.convention):
        raise ModelError(f"{source} expects {pin.convention} features; remove the prefix {convention}:")
    # A mistyped path must give an error about a file, and not be sent to the hub.
    if pin or (_is_hub_reference(source) and not Path(path.parts[0]).is_dir()):
        path = download_model(source)
    data = path.read_bytes()
    if data.startswith(MAGIC):
        return Model.from_bytes(data)

    from voxsieve_engine.embedding.neural.graph import prepare_network

    network = prepare_network(data, partial(_read_external_file, path), output_name)
    extractor = build_extractor(network, pin.convention if pin else convention)
    return Model(
        source if pin else path.stem,
        load_shipped_detector(),
        extractor,
        None,
        Backend.create_identity(extractor.dim),
        None,
    )


def _read_external_file(model_path: Path, location: str) -> bytes:
    path = model_path.parent / location
    if not path.is_file():
        raise ModelError(f"external data file {path} is missing")
    # The second directory allows the Hugging Face cache, where both files are symbolic links into `blobs`.
    if not any(map(path.resolve().is_relative_to, (model_path.parent.resolve(), model_path.resolve().parent))):
        raise ModelError(f"external data file {path} is a link to {path.resolve()}, outside the model's directory")
    return path.read_bytes()


def _is_hub_reference(source: str) -> bool:
    match = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?P<filename>/[\w./+-]+\.onnx)?(@[\w.-]+)?", source)
    return bool(match and (match["filename"] or not source.endswith((".onnx", ".vxm"))))
