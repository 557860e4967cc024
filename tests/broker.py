"""A real Apache Kafka broker for the tests, and for `make broker`: `python -m tests.broker`."""

import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POM = """\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>erelong</groupId> <artifactId>broker</artifactId> <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId> <artifactId>kafka_2.13</artifactId> <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId> <artifactId>slf4j-simple</artifactId> <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
log.dirs={folder}/data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
auto.create.topics.enable=false
# The tests' clock is behind the broker's, so no message may expire for its time.
log.initial.task.delay.ms=86400000
"""
CACHE = Path(__file__).parent.parent / ".cache"


class NoBrokerError(Exception):
    """This machine cannot run a broker. The message says why."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _run(what, command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise NoBrokerError(f"could not {what}: {(done.stdout + done.stderr)[-1500:]}")


def fetch_jars():
    """The folder of Kafka's jars, which Maven fills the first time."""
    jars = CACHE / f"kafka-{hashlib.sha256(POM.encode()).hexdigest()[:12]}"
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the tests run in several processes
        if not jars.exists():
            if not shutil.which("mvn"):
                raise NoBrokerError("Maven is not installed")
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                Path(scratch, "pom.xml").write_text(POM)
                copy = ["dependency:copy-dependencies", "-DoutputDirectory=jars", "-DincludeScope=runtime"]
                _run("fetch Kafka with Maven", ["mvn", "-B", "-q", *copy], scratch)
                Path(scratch, "jars").rename(jars)
    return jars


@contextmanager
def local_broker(port, more=""):
    """An empty broker on loopback. Yields its process. A property in `more` replaces the one in `PROPERTIES`."""
    if not shutil.which("java"):
        raise NoBrokerError("Java 17 or later is not installed")
    if _listening(port):
        raise NoBrokerError(f"port {port} is in use")
    # The optimising compiler would take more CPU time than it saves in so short a life.
    frugal = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java = ["java", *frugal, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{fetch_jars()}/*"]
    with tempfile.TemporaryDirectory(prefix="erelong-kafka-") as folder:
        properties, log = Path(folder, "server.properties"), Path(folder, "log")
        properties.write_text((PROPERTIES + more).format(port=port, controller_port=free_port(), folder=folder))
        storage = ["kafka.tools.StorageTool", "format", "-t", "ZXJlbG9uZy1icm9rZXItMQ", "-c", properties]
        _run("format Kafka's storage (it needs Java 17 or later)", [*java, *storage], folder)
        with log.open("w") as output:
            process = subprocess.Popen([*java, "kafka.Kafka", properties], cwd=folder, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 120
            while not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise NoBrokerError(f"Kafka did not start: {log.read_text()[-1500:]}")
                time.sleep(0.2)
            yield process
        finally:
            process.kill()  # its data is about to be deleted, so there is nothing to shut down cleanly
            process.wait()


@contextmanager
def restartable_broker(port):
    """Like `local_broker`, but it yields a function that kills the broker and starts it again on the same data."""
    with local_broker(port) as first:
        processes, folder = [first], Path(first.args[-1]).parent

        def end():
            processes[-1].kill()
            processes[-1].wait()

        def restart():
            end()
            with (folder / "log").open("a") as output:
                processes.append(subprocess.Popen(first.args, cwd=folder, stdout=output, stderr=output))

        try:
            yield restart
        finally:
            end()


def docker_answers():
    if not shutil.which("docker"):
        return False
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=20).returncode == 0
    except subprocess.TimeoutExpired:
        return False


@contextmanager
def any_broker():
    """The address of the broker in `ERELONG_TEST_BROKERS`, or else of a container, or else of a local one."""
    with ExitStack() as stack:
        if named := os.environ.get("ERELONG_TEST_BROKERS"):
            yield named
        elif docker_answers():
            from testcontainers.community.kafka import KafkaContainer

            yield stack.enter_context(KafkaContainer().with_kraft()).get_bootstrap_server()
        else:
            port = free_port()
            stack.enter_context(local_broker(port))
            yield f"127.0.0.1:{port}"


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), local_broker(9092) as process:
            print("An empty Kafka broker is listening on 127.0.0.1:9092. Ctrl-C stops it and deletes its data.")
            sys.exit(f"Kafka stopped with status {process.wait()}.")
    except NoBrokerError as error:
        sys.exit(f"No broker: {error}")


if __name__ == "__main__":
    main()
