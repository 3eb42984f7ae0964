"""Pretrained models that have a short name. Each is pinned to a commit, a size and a SHA-256."""

from dataclasses import dataclass

from voxsieve_engine.embedding.neural.conventions import Convention


@dataclass(frozen=True)
class HubFile:
    """A file on Hugging Face."""

    repository: str
    filename: str
    revision: str | None = None
    sha256: str | None = None
    size_bytes: int | None = None

    def __str__(self) -> str:
        return f"{self.repository}/{self.filename}" + (f"@{self.revision}" if self.revision else "")


@dataclass(frozen=True)
class PinnedModel:
    file: HubFile
    license: str  # An SPDX identifier.
    convention: Convention | None  # Of a speaker model's features. None for the segmentation model.


SEGMENTATION_MODEL = "segmentation"

PINNED_MODELS = {
    "campplus": PinnedModel(
        file=HubFile(
            repository="csukuangfj/speaker-embedding-models",
            filename="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
            revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
            sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
            size_bytes=28_281_164,
        ),
        license="Apache-2.0",
        convention="3d-speaker",
    ),
    "resnet34": PinnedModel(
        file=HubFile(
            repository="Wespeaker/wespeaker-voxceleb-resnet34-LM",
            filename="voxceleb_resnet34_LM.onnx",
            revision="f0c48c298fd835726c27956a5d617bad7115627e",
            sha256="7bb2f06e9df17cdf1ef14ee8a15ab08ed28e8d0ef5054ee135741560df2ec068",
            size_bytes=26_530_309,
        ),
        license="CC-BY-4.0",
        convention="wespeaker",
    ),
    SEGMENTATION_MODEL: PinnedModel(
        file=HubFile(
            repository="onnx-community/pyannote-segmentation-3.0",
            filename="onnx/model.onnx",
            revision="733a93b6473d019a773298e08cefa686894b1854",
            sha256="057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
            size_bytes=5_986_908,
        ),
        license="MIT",
        convention=None,
    ),
}
