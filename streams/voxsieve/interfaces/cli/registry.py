"""`voxsieve models list` and `voxsieve models pull`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from voxsieve.interfaces.cli import flags
from voxsieve.interfaces.cli.output import FAILED, print_error, print_json, print_line, print_table
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.models.registry import PINNED_MODELS, SEGMENTATION_MODEL, PinnedModel

app = typer.Typer(description="List pretrained models, and download them for offline use.", no_args_is_help=True)


@dataclass(frozen=True)
class ModelListing:
    name: str
    source: str
    license: str
    size_bytes: int
    cached: bool  # Usable without a download.
    corrupt: bool  # In the cache, with the wrong size or SHA-256.
    path: str | None


@app.command("list")
def list_models(json: flags.Json = False) -> None:
    """Show the models that have a short name, their licences, and whether they are cached. Makes no request."""
    from voxsieve_engine.models.catalog import SHIPPED_MODEL_PATH

    shipped = ModelListing(
        "default",
        "shipped",
        "Apache-2.0",
        SHIPPED_MODEL_PATH.stat().st_size,
        cached=True,
        corrupt=False,
        path=str(SHIPPED_MODEL_PATH),
    )
    listings = [shipped, *(_describe_pinned_model(name, pin) for name, pin in PINNED_MODELS.items())]
    if json:
        for listing in listings:
            print_json(listing)
    else:
        print_table(["name", "licence", "size", "cached", "source"], map(_format_row, listings))


@app.command("pull")
def pull_models(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Short names, or OWNER/REPOSITORY on Hugging Face.",
            show_default="segmentation, which is all that the shipped model needs",
        ),
    ] = None,
) -> None:
    """Download models into the cache, verify them, and replace corrupt files.

    For an offline machine, set HF_HUB_CACHE to a directory, pull, copy the directory, and set HF_HUB_CACHE there too.
    """
    from voxsieve_engine.models.catalog import pull_model

    failure_count = 0
    for name in names or [SEGMENTATION_MODEL]:
        try:
            print_line(f"{name}: {pull_model(name)}")
        except ModelError as error:
            print_error(str(error))
            failure_count += 1
    if failure_count:
        raise typer.Exit(FAILED)


def _describe_pinned_model(name: str, pin: PinnedModel) -> ModelListing:
    from voxsieve_engine.models.hub import describe_corruption, get_cached_path

    path = get_cached_path(pin.file)
    is_valid = path is not None and not describe_corruption(pin.file, path)
    return ModelListing(
        name=name,
        source=str(pin.file),
        license=pin.license,
        size_bytes=pin.file.size_bytes or 0,
        cached=is_valid,
        corrupt=path is not None and not is_valid,
        path=str(path) if path else None,
    )


def _format_row(listing: ModelListing) -> list[str]:
    status = "corrupt" if listing.corrupt else "yes" if listing.cached else "no"
    return [listing.name, listing.license, f"{listing.size_bytes / 1e6:.0f} MB", status, listing.source]
