"""Forms of Slurm's facts that the tests' small real cluster does not show."""

from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.feed.pseudonyms import Pseudonyms
from connectors.io.subprocess import run_to_end
from connectors.slurm.commands import SlurmRunner
from connectors.slurm.facts import watcher
from connectors.slurm.facts.caps import Limits, caps_of
from connectors.slurm.facts.nodes import gpus_by_type
from erelong_protocol.codec import encode
from erelong_protocol.facts import Cap, QueueRow, Reservation, Resources
from erelong_protocol.hostlist import compress_hosts, expand_hosts
from erelong_protocol.records import Event, Job
from predictors.scheduler.inventory import Claimant, Inventory


@pytest.mark.parametrize(
    ("gres", "counts"),
    [
        ("(null)", {}),
        ("gpu:4", {"": 4}),
        ("gres:gpu", {"": 1}),
        ("gres/gpu:A100=2", {"a100": 2}),
        ("gpu:1g.5gb:7,gpu:a100:1,shard:a100:16,mps:400", {"1g.5gb": 7, "a100": 1, "shard": 16}),
    ],
)
def test_gpus_are_counted_by_type(gres, counts):
    assert gpus_by_type(gres) == counts


@given(st.sets(st.from_regex(r"(c|gpu-a)[0-9]{0,3}", fullmatch=True), max_size=30))
def test_a_host_list_gives_back_its_names(names):
    assert sorted(expand_hosts(compress_hosts(names))) == sorted(names)


def test_the_partitions_qos_comes_before_the_jobs_and_that_before_the_association():
    def qos(name, cpus, flags=""):
        return {"Name": name, "Flags": flags, "MaxTRES": f"cpu={cpus}" if cpus else ""}

    partitions = [{"PartitionName": "small", "QoS": "part"}, {"PartitionName": "open"}]
    limits = Limits(
        [qos("part", 8), qos("normal", None), qos("high", 64), qos("urgent", 128, "OverPartQOS")],
        [{"Account": "lab", "User": "ada", "Partition": "", "ParentName": "", "MaxTRES": "cpu=32"}],
    )
    inventory = Inventory(Resources(caps=caps_of(partitions, limits, enforced=True)))

    def most(partition, qos):
        return [cap.amount for cap in inventory.caps(Claimant("ada", "lab", qos, (partition,), None, False, False))]

    asked = [("small", "high"), ("small", "urgent"), ("open", "high"), ("open", "normal")]
    assert [most(*one) for one in asked] == [[8], [128], [64], [32]]
    assert caps_of(partitions, limits, enforced=False) == ()


def test_pseudonyms_hide_the_names_in_facts_and_still_match_the_jobs():
    cap = Cap(per="user", resource="cpus", amount=8, users=("secret-ada",), accounts=("secret-lab",))
    resources = Resources(caps=(cap,), reservations=(Reservation(name="secret-course", start=1, end=2),))
    row = QueueRow(job_id="1", reservation="secret-course", reason="held by secret-ada")
    job = Job(job_id="1", cluster="c", user="secret-ada", account="secret-lab")
    event = Event(cluster="c", time=1, kind="submitted", job=job, resources=resources, queue=(row,))
    hidden = Pseudonyms(b"k" * 32).event(event)
    assert b"secret" not in encode(hidden)
    assert (hidden.resources.caps[0].users, hidden.resources.caps[0].accounts) == (
        (hidden.job.user,),
        (hidden.job.account,),
    )
    assert hidden.queue[0].reservation == hidden.resources.reservations[0].name


def test_limits_that_cannot_be_read_are_warned_of_once(monkeypatch, caplog):
    def configuration(_):
        yield ()
        return {"AccountingStorageType": "accounting_storage/slurmdbd"}

    monkeypatch.setattr(watcher, "configuration", configuration)
    monkeypatch.setenv("PATH", "")
    facts = watcher.FactWatcher(count(step=watcher.LIMITS_SECONDS).__next__)
    for _ in range(3):
        run_to_end(facts.read_resources(SlurmRunner()))
    assert caplog.text.count("sacctmgr could not be run") == 1
