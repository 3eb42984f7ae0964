"""What to train. A recipe is one of those named here, or a TOML file with the same fields."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.features.cepstra import Cepstra

Count = Annotated[int, Meta(ge=1, le=8192)]
Speed = Annotated[float, Meta(ge=0.7, le=1.4)]


class _Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class KernelRecipe(_Section, frozen=True, kw_only=True):
    """By default as in Jeon and Cheng: 12 MFCCs, energy and their deltas, from voiced frames."""

    enabled: bool = msgspec.field(default=True, name="wanted")
    features: Cepstra = Cepstra(bands=26, cepstra=13, deltas=13, min_harmonicity=0.15)
    gaussians: Count = 256
    rank: Annotated[int, Meta(ge=2, le=60)] = 20


class Recipe(_Section, frozen=True, kw_only=True):
    wideband: Cepstra = Cepstra(low=20, high=7600, accelerations=12, aligning=13, step=2)
    # With `telephone`, narrowband audio gets a separate extractor, on these features.
    narrowband: Cepstra = Cepstra(low=100, high=3800, cepstra=30, accelerations=10, aligning=10, step=2)
    gaussians: Count = 128
    rank: Annotated[int, Meta(ge=2, le=1000)] = 200
    frame_weight: Annotated[float, Meta(gt=0, le=1)] = 1
    full_covariance: bool = True
    pooled_examples: Count = 4  # Of one speaker, summed for training the total-variability matrix.
    kernel: KernelRecipe = KernelRecipe()
    ubm_iterations: Count = 8  # At full size, after the five that follow each split.
    variability_iterations: Count = 1
    lda_dim: Count = 180
    # Train on short segments, as they are and through random channels, and not on whole recordings.
    augment: bool = True
    # Each speed but 1 turns every speaker into another one.
    speeds: Annotated[tuple[Speed, ...], Meta(min_length=1, max_length=20)] = (0.82, 0.88, 0.94, 1.0, 1.06, 1.12, 1.18)
    telephone: bool = True  # Also train on a copy of everything through a simulated line.

    @property
    def band_features(self) -> list[Cepstra]:
        return [self.wideband, self.narrowband] if self.telephone else [self.wideband]


def _build_classic_recipe(gaussians: int, rank: int) -> Recipe:
    """One wideband model on every frame, with no augmentation, as Kaldi's recipes and Ma and others have it."""
    features = Cepstra(low=20, high=7600, bands=30, cepstra=24, deltas=24, accelerations=24, mean_removal=1)
    return Recipe(
        wideband=features,
        gaussians=gaussians,
        rank=rank,
        full_covariance=False,
        pooled_examples=1,
        kernel=KernelRecipe(enabled=False),
        ubm_iterations=20,
        variability_iterations=5,
        lda_dim=100,
        augment=False,
        speeds=(1.0,),
        telephone=False,
    )


RECIPES = {
    "default": Recipe(),
    "wideband": Recipe(telephone=False),
    "classic": _build_classic_recipe(512, 200),
    "large": _build_classic_recipe(2048, 600),
}


def read_recipe(name: str) -> Recipe:
    if name in RECIPES:
        return RECIPES[name]
    try:
        return msgspec.toml.decode(Path(name).read_text("utf-8-sig"), type=Recipe)
    except OSError as error:
        raise ModelError(f"{name}: {error.strerror}; a recipe is a TOML file or one of: {', '.join(RECIPES)}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{name}: {error}") from None
