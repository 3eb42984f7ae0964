"""The flags that select a collection, and the service that they open."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from voxsieve.config import get_collection_name, get_setting, get_store_location
from voxsieve.interfaces.cli import flags
from voxsieve.interfaces.cli.flag_groups import CommandFunction, add_flag_group
from voxsieve.interfaces.cli.lazy_modules import defer_numpy_tools
from voxsieve.schema.errors import RequestError

if TYPE_CHECKING:
    from voxsieve.interfaces.python.gallery import Voxsieve
    from voxsieve.service.protocol import Service


@dataclass(frozen=True)
class Connection:
    store: flags.Store = None
    collection: flags.Collection = None
    model: flags.Model = None
    kafka: flags.Kafka = None
    url: flags.Url = None
    timeout: flags.Timeout = 60
    uses_model: bool = False  # The command has --model, so VOXSIEVE_MODEL applies to it too.

    def __post_init__(self) -> None:
        if self.url and (self.store or self.kafka):
            raise RequestError("--url cannot be combined with --store or --kafka")

    @property
    def server_url(self) -> str | None:
        """A flag overrides a variable, and VOXSIEVE_URL overrides VOXSIEVE_KAFKA."""
        return self.url or (None if self.store or self.kafka else get_setting("URL"))

    @property
    def kafka_servers(self) -> str | None:
        return self.kafka or (None if self.store or self.server_url else get_setting("KAFKA"))

    @property
    def is_remote(self) -> bool:
        return bool(self.kafka_servers or self.server_url)

    @property
    def model_name(self) -> str | None:
        return self.model or (get_setting("MODEL") if self.uses_model else None)

    def open_gallery(self, jobs: int | None = 1, *, check_lookalikes: bool = True) -> Voxsieve:
        from voxsieve.interfaces.python.gallery import Voxsieve

        job_count = jobs or flags.count_cores()
        self._check_model()
        if self.is_remote:
            return self._connect(job_count)
        options: dict[str, Any] = {"model": self.model, "jobs": job_count, "check_lookalikes": check_lookalikes}
        return flags.resources.enter_context(Voxsieve(self.store, collection=self.collection, **options))

    def require_named_collection(self, gallery: Voxsieve) -> Voxsieve:
        """For a command that also works before the first write, where a mistyped --collection would go unnoticed."""
        if self.collection and not self.is_remote:
            gallery.collection.require_exists()
        return gallery

    def open_store_service(self, operation: str, jobs: int | None = 1) -> Service:
        """For an operation that needs the store itself, whose collection may be too damaged to open.

        Where the flags select Kafka, the store must be the one that the service uses. A web server has the store.
        """
        if self.server_url:
            self._check_model()
            return self._connect(1).service
        from voxsieve.schema.collection import GetStatus
        from voxsieve.service.context import Context
        from voxsieve.service.dispatch import LocalService
        from voxsieve.state.location import open_store
        from voxsieve_engine.models.catalog import open_model

        opener = partial(open_store, get_store_location(self.store), get_collection_name(self.collection))
        model = open_model(self.model_name) if self.model_name else None
        service = LocalService(Context(opener, model, jobs or flags.count_cores()))
        flags.resources.callback(service.close)
        if self.kafka_servers:
            local_id = service.run_command(GetStatus()).id if self.store or get_setting("STORE") else ""
            if not local_id or local_id != self._connect(1).configure().id:
                raise RequestError(f"{operation} cannot run through Kafka; name the service's store with --store")
        return service

    def _check_model(self) -> None:
        if self.is_remote and self.model_name:
            transport = "a URL, where the server uses" if self.server_url else "Kafka, where the workers use"
            raise RequestError(
                f"{'--model' if self.model else 'VOXSIEVE_MODEL'} cannot apply through {transport} the "
                "collection's model; leave it out, or change that model with `voxsieve migrate --store STORE`"
            )

    def _connect(self, job_count: int) -> Voxsieve:
        from voxsieve.interfaces.python.gallery import Voxsieve

        gallery = Voxsieve(
            collection=self.collection,
            jobs=job_count,
            kafka=self.kafka_servers,
            url=self.server_url,
            timeout=self.timeout,
        )
        return flags.resources.enter_context(gallery)


def add_connection_flags(*, model: bool = False, timeout: float = 60) -> Callable[[CommandFunction], CommandFunction]:
    """Replace a command's first parameter, a `Connection`, with its flags. `timeout` is the default of --timeout."""
    defaults = Connection(timeout=timeout, uses_model=model)
    add_flags = add_flag_group(defaults, excluded={"uses_model"} if model else {"uses_model", "model"})

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def run_command(connection: Connection, **values: Any) -> None:
            defer_numpy_tools()  # A command imports the numerics in its body.
            command(connection, **values)

        return add_flags(run_command)

    return decorate
