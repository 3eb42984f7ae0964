"""The feature pipelines that embedding networks are trained on. `--help` imports this, so it imports no NumPy."""

from typing import Literal

Convention = Literal["wespeaker", "3d-speaker"]
