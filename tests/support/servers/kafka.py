"""A real Kafka broker. Mocks and pip-installable brokers fail rebalances or drop data."""

import shutil
import socket
import struct
import subprocess
from pathlib import Path

from tests.support.servers.processes import CACHE, Server, UnavailableError, find_free_port, lock_installation

KAFKA_HOME = CACHE / "kafka-2.3.1"


def build_java_command(main_class, *arguments):
    if not (KAFKA_HOME / "ready").exists():
        if not shutil.which("micromamba"):
            raise UnavailableError("Kafka needs micromamba to install, or VOXSIEVE_TEST_KAFKA")
        with lock_installation():
            if subprocess.run([Path(__file__).with_name("install-kafka"), KAFKA_HOME], check=False).returncode:
                raise UnavailableError("Kafka could not be installed")
    options = ["-Xmx512m", "-Xverify:none", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    return [
        KAFKA_HOME / "jdk/bin/java",
        *options,
        "-Djava.net.preferIPv4Stack=true",
        "-Dzookeeper.jmx.log4j.disable=true",
        "-cp",
        f"{KAFKA_HOME}/libs/*:.",
        main_class,
        *arguments,
    ]


def compile_java_class(name, output_directory):
    """A broker finds the classes in its directory."""
    build_java_command(name)  # It installs the compiler.
    output_directory.mkdir(exist_ok=True)
    arguments = ["-cp", KAFKA_HOME / "libs/*", "-d", output_directory, Path(__file__).with_name(f"{name}.java")]
    subprocess.run([KAFKA_HOME / "jdk/bin/javac", "-J-XX:TieredStopAtLevel=1", *arguments], check=True)


class Kafka(Server):
    def __init__(self, directory, port=None, **properties):
        """`port` is that of a plaintext listener."""
        port, zookeeper_port = port or find_free_port(), find_free_port()
        super().__init__(directory, "kafka", build_java_command("kafka.Kafka", "server.properties"), port)
        self.servers, self.zookeeper_address = f"127.0.0.1:{port}", f"127.0.0.1:{zookeeper_port}"
        command = build_java_command("org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg")
        self.zookeeper = Server(directory, "zookeeper", command, zookeeper_port)
        (directory / "zoo.cfg").write_text(
            f"dataDir=zookeeper\nclientPort={zookeeper_port}\nclientPortAddress=127.0.0.1\ntickTime=500\nforceSync=no\n"
        )
        settings = {
            "broker.id": 0,
            "listeners": f"PLAINTEXT://{self.servers}",
            "zookeeper.connect": self.zookeeper_address,
            "zookeeper.session.timeout.ms": 4000,
            "log.dirs": "kafka",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8388608,
        }
        lines = (f"{name}={value}\n" for name, value in (settings | properties).items())
        (directory / "server.properties").write_text("".join(lines))

    def is_ready(self):
        is_started = super().is_ready() and "] started" in self.log_path.read_text().rpartition("INFO: starting")[2]
        return is_started and self.count_listed_brokers() > 0

    def count_listed_brokers(self):
        """The controller sends the broker its first metadata some time after it has started."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(struct.pack(">ihhihi", 14, 3, 1, 0, -1, 0))  # Metadata, version 1, for no topics.
            return struct.unpack(">iii", connection.recv(12, socket.MSG_WAITALL))[2]

    def __enter__(self):
        self.zookeeper.start()
        try:
            return self.start()
        except BaseException:
            self.zookeeper.kill()
            raise

    def __exit__(self, *exception):
        self.kill()
        self.zookeeper.kill()
