"""`erelong trainer` beside a worker, on a real broker."""

from contextlib import closing

import numpy as np
import pytest

from connectors.kafka.clients import new_producer
from erelong_protocol.codec import convert, decode, encode
from erelong_protocol.records import Event, Forecast, Release
from predictors.engine.engine import Engine
from predictors.training.request import TrainingRequest, fit, to_hashed_bytes
from streams.training.transport import (
    TrainerClient,
    pack_request,
    send_chunked,
    unpack_request,
    weights_key,
)
from tests.predictors.support import events_of, simulated
from tests.processes import erelong
from tests.streams.inputs import SETTINGS
from tests.streams.pipeline import Pipeline

MODEL = "trees.runtime_seconds"


@pytest.fixture
def kafka(brokers, prefix, tmp_path, start):
    return Pipeline(brokers, prefix, tmp_path, start).create()


def until_requested(engine, events):
    """How many events it takes until the model's first training request, and that request."""
    for count, event in enumerate(events, 1):
        engine.apply(event)
        for request in engine.take_training_requests():
            if request.model == MODEL:
                return count, request
    raise AssertionError("too few events")


def test_a_training_request_travels_whole_or_not_at_all():
    request = TrainingRequest("c", MODEL, 3, {"logs": np.arange(5.0)})
    packed = pack_request(request)
    again = unpack_request(packed)
    assert (again[:3], again.arrays["logs"].tolist()) == (request[:3], [0, 1, 2, 3, 4])
    for damaged in (b"", b"{}\n", packed[:-12], packed.replace(b"\n", b"\n\0", 1)):
        with pytest.raises(ValueError, match=r"not a training request|does not match"):
            unpack_request(damaged)


def test_weights_are_found_by_their_hash_however_far_back(kafka):
    hashed = [to_hashed_bytes({"weights": np.full(150_000 if k == 0 else 3, k)}) for k in range(120)]
    with (
        closing(new_producer(kafka.brokers, 60)) as producer,
        closing(TrainerClient(kafka.brokers, kafka.topics)) as trainer_client,
    ):
        for data, sha256 in hashed:
            send_chunked(producer, kafka.topics.releases, weights_key("c", sha256), data)
        for data, sha256 in (hashed[0], hashed[-1]):
            assert trainer_client.weights("c", sha256) == data
        assert trainer_client.weights("c", "0" * 64) is None


def test_a_worker_uses_a_trainers_releases_and_does_without_it_when_it_dies(kafka, start):
    events = events_of(simulated(1500))
    worker, trainer = (
        kafka.worker(),
        start("trainer", *kafka.options, "--device", "cpu", "--metrics-listen", "127.0.0.1:0"),
    )

    def model():
        return worker.ready().status("c")["models"][MODEL]

    # Up to just after the first round begins, so that the trainer's answer comes before the worker's own fit is due.
    first_round, _ = until_requested(Engine("c", SETTINGS), events)
    kafka.produce_events(events[:first_round])
    worker.until(lambda: model()["released"] == 1)
    assert f"c: {MODEL}, round 1: released" in trainer.until(lambda: MODEL in trainer.log and trainer.log)
    assert trainer.metric("erelong_trainer_requests_total", result="released") >= 1
    assert trainer.metric("erelong_trainer_fit_seconds_total") > 0
    trainer.stop()

    forged = Event(cluster="c", time=1, kind="release", release=Release(model=MODEL, cut=1, sha256="f" * 64))
    kafka.produce_events([forged, *events[first_round:]])
    assert model()["refits"] > model()["released"] == 1
    [rejection] = kafka.records(kafka.topics.rejected)
    assert "is missing" in rejection["reason"]

    engine, replayed = Engine("c", SETTINGS), {}
    with closing(TrainerClient(kafka.brokers, kafka.topics)) as trainer_client:
        for line in (line for message in kafka.messages(kafka.topics.events) for line in message.value.split(b"\n")):
            if line != encode(forged):
                event = decode(line, Event)
                weights = event.release and event.release.sha256 and trainer_client.weights("c", event.release.sha256)
                replayed |= {one.id: one for one in engine.apply(event, weights) if isinstance(one, Forecast)}
    assert {one["id"]: convert(one, Forecast) for one in kafka.records(kafka.topics.forecasts)} == replayed


def test_weights_for_a_model_with_another_fingerprint_are_refused_and_reported(kafka):
    events, engine = events_of(simulated(600)), Engine("c", SETTINGS)
    count, request = until_requested(engine, events)
    weights = fit(MODEL, request.arrays, external=True)
    data, sha256 = to_hashed_bytes(weights | {"fingerprint": weights["fingerprint"][::-1]})
    with closing(new_producer(kafka.brokers, 60)) as producer:
        send_chunked(producer, kafka.topics.releases, weights_key("c", sha256), data)
    release = Event(cluster="c", time=1, kind="release", release=Release(model=MODEL, cut=1, sha256=sha256))
    kafka.produce_events([*events[:count], release, *events[count:]])

    worker = kafka.worker().ready()
    [rejection] = kafka.records(kafka.topics.rejected)
    assert "fingerprint" in rejection["reason"]
    assert rejection["reason"] in worker.log
    model = worker.status("c")["models"][MODEL]
    assert model["refits"] > model["released"] == 0, "the worker has fitted it by itself"


@pytest.mark.slow
def test_an_unknown_device_is_bad_usage():
    assert "abacus" in erelong("trainer", "--brokers", "127.0.0.1:1", "--device", "abacus", expect=2).stderr
