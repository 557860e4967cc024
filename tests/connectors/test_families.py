"""A workflow's steps as families, in logs, under pseudonyms and in stored state."""

import pytest

from connectors.errors import InputError
from connectors.feed.history import read_events, read_jobs
from connectors.feed.pseudonyms import Pseudonyms
from connectors.parsing.options import ReadOptions
from erelong_protocol.families import family_of
from erelong_protocol.records import Job
from predictors.state.arrays import pack, unpack
from predictors.state.format1 import from_format_1
from predictors.state.format1_models import table as table_of
from tests.connectors.support import unexpected
from tests.predictors.support import format_1_state

HEADER = "JobID|User|State|Submit|Start|End|Comment|SubmitLine|JobName\n"
RUN = "0b9a6c1e-5f0e-4c3b-9d55-3f2a1b0c9d8e"
STEPS = {
    "nf-qc_step1": [("", "", "nf-QC_STEP1_(liver_a)"), ("", "", "nf-QC_STEP1_(7)"), ("", "", "nf-QC_STEP1")],
    "nf-qc_step2": [("", "", "nf-QC_STEP2_(liver_a)")],
    "rule_bwa_mem2": [
        ("rule_bwa_mem2_wildcards_liver/a_1", "", RUN),
        ("rule_bwa_mem2 [erelong start=soon]", "", RUN),
        ("", "sbatch --parsable --comment rule_bwa_mem2_wildcards_x --wrap=python", RUN),
    ],
    "rule_Sort": [("rule_Sort", "", RUN)],
    "relax_#": [("my rule_of thumb", "", "relax_01"), ("token=hunter2", "", "relax_02")],
}


@pytest.fixture
def log(tmp_path):
    rows = [row for rows in STEPS.values() for row in rows]
    lines = (
        f"{k}|ada|COMPLETED|{1_700_000_000 + k}|1700000100|1700000200|{'|'.join(row)}\n"
        for k, row in enumerate(rows, 1)
    )
    (path := tmp_path / "jobs.psv").write_text(HEADER + "".join(lines))
    return path


def test_each_step_is_one_family_with_or_without_pseudonyms(log):
    jobs, expected = read_jobs([log], ReadOptions(), unexpected), [name for name, rows in STEPS.items() for _ in rows]
    assert [family_of(job).partition("\x1f")[2] for job in jobs] == expected
    assert "hunter2" not in str(jobs)
    hidden = [Pseudonyms(b"k" * 16).job(job) for job in jobs]
    assert len({*zip(map(family_of, hidden), expected, strict=True)}) == len({*map(family_of, hidden)}) == len(STEPS)
    assert not any(word in str(hidden).lower() for word in ("bwa", "step1"))


def test_a_dags_nodes_are_families_from_run_to_run():
    def family(batch, node):
        return family_of(Job(job_id="1", cluster="c", name=batch, attributes={"dag_node": node}))

    assert family("fit.dag+12", "align_01") == family("fit.dag+90", "align_17")
    assert len({family("fit.dag+12", "align_01"), family("fit.dag+12", "merge"), family("plot.dag+13", "merge")}) == 3


def test_a_sites_first_pattern_that_matches_gives_the_family(log):
    options = ReadOptions(family_patterns=(r"^nf-([A-Z]+)_", r"^rel|^nf"))
    assert {job.family for job in read_jobs([log], options, unexpected)} == {"QC", "rel", "rule_bwa_mem2", "rule_Sort"}
    assert next(iter(read_events([log], options, unexpected))).job.family == "QC"
    with pytest.raises(InputError, match=r"--family-pattern '\(' is not a regular expression"):
        read_jobs([log], ReadOptions(family_patterns=("(",)), unexpected)


def test_the_histories_of_tagged_nextflow_tasks_carry_over_to_their_process():
    state = format_1_state()
    table = state["forecaster"]["features"]["histories"]["runtime_seconds"]
    rows = unpack(table["cells"])[:3]
    table |= {
        "keys": ["fada\x1fnf-qc_trim_(srr#)", "fada\x1frelax_#", "fada\x1fnf-qc_trim_(liver)"],
        "cells": pack(rows),
    }
    migrated = from_format_1(state)["facts"]["features"]["histories"]["runtime_seconds"]
    today = family_of(Job(job_id="1", cluster="c", user="ada", name="nf-QC_TRIM_(lung)"))
    assert migrated == table_of({"keys": ["fada\x1frelax_#", f"f{today}"], "cells": pack(rows[1:])})
