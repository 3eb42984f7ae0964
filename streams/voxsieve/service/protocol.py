"""What every interface calls. `LocalService` implements it in process, and `KafkaService` through a broker."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from voxsieve.schema.base import Command, Result
from voxsieve.schema.search import CallResult, Listen
from voxsieve.schema.speakers import EnrollVector, Event
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer


class Service(ABC):
    """Unusable audio gives a result that says so. A bad option or an unusable store raises `VoxsieveError`."""

    @abstractmethod
    def run_batch[R: Result](self, commands: Sequence[Command[R]], progress: Progress = ignore_progress) -> Iterator[R]:
        """Yield each command's result, in order, once its writes are stored."""

    def run_command[R: Result](self, command: Command[R], progress: Progress = ignore_progress) -> R:
        (result,) = self.run_batch([command], progress)
        return result

    def insert_vectors(
        self, template: EnrollVector, speakers: Sequence[str], voiceprints: Voiceprints
    ) -> dict[int, Event]:
        """A fast path for `template` with each row's speaker and voiceprint. Return its events by row.

        The caller runs a command for each other row.
        """
        return {}

    @abstractmethod
    def open_stream(self, command: Listen, samples: Iterable[Array], audio: Audio | None) -> Iterator[CallResult]:
        """Score a call's blocks as they arrive. `audio` is the file that they are decoded from, if there is one."""

    @abstractmethod
    def get_model(self) -> tuple[Model, Scorer]:
        """The collection's model and its current scoring."""

    @abstractmethod
    def close(self) -> None: ...
