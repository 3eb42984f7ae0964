"""Verified downloads from Hugging Face, through its client's cache."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.models.registry import HubFile

# The environment variable has no effect if the host application imported huggingface_hub before this package.
constants.HF_HUB_DISABLE_TELEMETRY = True


def get_cache_directory() -> Path:
    return Path(constants.HF_HUB_CACHE)


def get_cached_path(file: HubFile) -> Path | None:
    path = try_to_load_from_cache(file.repository, file.filename, revision=file.revision)
    return Path(path) if isinstance(path, str) else None


def describe_corruption(file: HubFile, path: Path) -> str | None:
    """How the copy at `path` differs from the expected size or SHA-256. None if it does not, or neither is known."""
    if file.size_bytes is not None and (size_bytes := path.stat().st_size) != file.size_bytes:
        return f"it has {size_bytes} bytes, expected {file.size_bytes}"
    if expected_sha256 := _get_expected_sha256(file, path):
        with path.open("rb") as stream:
            if (sha256 := hashlib.file_digest(stream, "sha256").hexdigest()) != expected_sha256:
                return f"its SHA-256 is {sha256}, expected {expected_sha256}"
    return None


def download_file(file: HubFile, model_name: str, *, repair: bool = False) -> Path:
    """Return the verified path of `file` in the cache. A cached file whose revision is a commit needs no request.

    With `repair`, a cached copy that is corrupt or has no known hash is downloaded again. `model_name` is the
    argument that error messages suggest for `voxsieve models pull`.
    """
    with _translate_errors(str(file), model_name):
        if repair and _needs_repair(file):
            # `force_download` replaces the blob, but not a snapshot file that is a copy of it. The next call relinks.
            Path(hf_hub_download(file.repository, file.filename, revision=file.revision, force_download=True)).unlink()
        path = Path(hf_hub_download(file.repository, file.filename, revision=file.revision))
    if corruption := describe_corruption(file, path):
        raise ModelError(f"{path} is corrupt: {corruption}; run `voxsieve models pull {model_name}` to replace it")
    return path


def resolve_reference(reference: str) -> HubFile:
    """Parse `OWNER/REPOSITORY[/FILE][@REVISION]`. Without FILE, the repository must have exactly one ONNX file."""
    name, _, revision = reference.partition("@")
    owner, repository_name, *filename_parts = name.split("/")
    repository = f"{owner}/{repository_name}"
    if filename_parts:
        return HubFile(repository, "/".join(filename_parts), revision or None)
    with _translate_errors(reference, reference):
        filenames = _list_onnx_files(repository, revision or None)
    if len(filenames) != 1:
        choices = f"; add one to its name: {', '.join(filenames)}" if filenames else ""
        raise ModelError(f"{repository} has {len(filenames)} ONNX files{choices}")
    return HubFile(repository, filenames[0], revision or None)


def _needs_repair(file: HubFile) -> bool:
    path = get_cached_path(file)
    if path is None or constants.is_offline_mode():
        return False
    return not _get_expected_sha256(file, path) or bool(describe_corruption(file, path))


def _list_onnx_files(repository: str, revision: str | None) -> list[str]:
    try:
        return [name for name in HfApi().list_repo_files(repository, revision=revision) if name.endswith(".onnx")]
    except Exception:
        # As `hf_hub_download` does, use the cache whenever the request fails.
        with suppress(LocalEntryNotFoundError):
            snapshot = Path(snapshot_download(repository, revision=revision, local_files_only=True))
            if filenames := sorted(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*.onnx")):
                return filenames
        raise


def _get_expected_sha256(file: HubFile, path: Path) -> str | None:
    """The pinned hash, or else the hub's: the cache links to a blob named by its ETag, an LFS file's SHA-256."""
    blob_name = path.readlink().name if path.is_symlink() else ""
    return file.sha256 or (blob_name if re.fullmatch(r"[0-9a-f]{64}", blob_name) else None)


@contextmanager
def _translate_errors(reference: str, model_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client lets its HTTP library's exceptions through.
        raise ModelError(
            f"cannot get {reference} from Hugging Face ({_describe_failure(error)}); on a machine with access, run "
            f"`voxsieve models pull {model_name}` and copy its cache to {get_cache_directory()}"
        ) from None


def _describe_failure(error: BaseException) -> str:
    if constants.is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, HfHubHTTPError):
        return f"HTTP {error.response.status_code} {error.response.reason_phrase}"
    if error.__cause__:
        return _describe_failure(error.__cause__)
    return str(error).partition("\n")[0] or type(error).__name__
