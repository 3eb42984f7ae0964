"""The command's entry point. Commands import the numerics inside their bodies, so that `--help` is quick."""

import atexit
import gc
import io
import os
import pkgutil
import sys
from typing import Annotated, cast

import typer

from voxsieve.interfaces.cli import flags
from voxsieve.interfaces.cli.output import FAILED, print_error
from voxsieve_engine.common.errors import VoxsieveError

# By help panel and name: a module of this package, and its function or its group of subcommands.
_COMMANDS = {
    "Speakers": {
        "demo": "demo:run_demo",
        "enroll": "speakers:enroll_speakers",
        "search": "search:search_speakers",
        "verify": "search:verify_speaker",
        "list": "profiles:list_speakers",
        "rename": "profiles:rename_speaker",
        "merge": "profiles:merge_speakers",
        "update-speaker": "profiles:update_speaker",
        "export-speaker": "profiles:export_speaker",
        "delete": "erasure:delete_speakers",
    },
    "Live calls": {"listen": "calls:listen_to_call", "watchlist": "watchlists:app"},
    "Archives": {
        "diarize": "diarization:diarize_recordings",
        "ingest": "archive:ingest_recordings",
        "find": "find:find_appearances",
        "discover": "voices:discover_voices",
        "recordings": "archive:manage_recordings",
        "voice": "voices:app",
    },
    "Voiceprints": {"embed": "embeddings:embed_manifest", "score": "embeddings:score_manifest"},
    "Collections": {
        "configure": "collection:configure_collection",
        "reindex": "collection:reindex_collection",
        "migrate": "migration:migrate_collection",
        "check": "collection:check_collection",
        "audit": "review:list_audit_entries",
        "export": "backup:export_collection",
        "import": "backup:import_file",
        "encryption": "encryption:app",
    },
    "Models": {
        "train": "models:train_model",
        "evaluate": "models:evaluate_model",
        "adapt": "models:adapt_scoring",
        "calibrate": "models:calibrate_scoring",
        "models": "registry:app",
    },
    "Service": {
        "web": "web:run_web_server",
        "serve": "serve:run_service",
        "topics": "topics:list_topics",
        "status": "operations:show_status",
        "replay": "operations:replay_requests",
        "keys": "keys:app",
    },
}


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("voxsieve"))
        raise typer.Exit


def _handle_global_flags(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Speaker search: enrol voices, then find out whose a recording is. Try `voxsieve demo`."""


def build_app(first_argument: str | None = None) -> typer.Typer:
    """If `first_argument` names a command, the app has only that one. Importing and building all takes 0.1 s."""
    app = typer.Typer(
        callback=_handle_global_flags, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    entries = {name: (panel, path) for panel, paths in _COMMANDS.items() for name, path in paths.items()}
    for name in [first_argument] if first_argument in entries else entries:
        panel, path = entries[name]
        if isinstance(command := pkgutil.resolve_name(f"{__package__}.{path}"), typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
    return app


def main() -> None:
    # The engine enables BLAS's threads where they help. Elsewhere they only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and little garbage. Searching them for it, now and at exit, takes a tenth of a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A name that the terminal's encoding lacks is escaped.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        with flags.resources:
            build_app(*sys.argv[1:2])()
    except VoxsieveError as error:
        print_error(str(error))
        sys.exit(FAILED)
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(FAILED)
