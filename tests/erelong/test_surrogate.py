import csv
import io
import json
import lzma
import pkgutil
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from connectors.dcsim.rows import COLUMNS
from connectors.errors import InputError
from erelong.cli.commands import surrogate as commands
from erelong.surrogate.evaluation import evaluate, scores
from erelong.surrogate.input_files import InputFiles
from erelong.surrogate.tables import read_runs
from predictors.surrogate.batch import Run, Times
from predictors.surrogate.calibration import calibrate
from predictors.surrogate.options import TrainingOptions
from tests.archives import unpack
from tests.erelong.dcsim import platform_text, run_text, workload_text
from tests.processes import erelong

pytest.importorskip("torch")

from erelong.surrogate import model_file
from predictors.surrogate.model import train

DATA = Path(__file__).with_name("data")
TINY = {"hidden": 8, "window": 10, "steps": 60}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY.items()]
GIVEN = ["job.tag", "job.flops", "infiles.size", "outfiles.size"]
PLATFORMS = {"small": (8, 1e9), "quick": (12, 2e9), "vast": (32, 3e9)}

pytestmark = pytest.mark.slow


def command(*args):
    return CliRunner().invoke(commands.surrogate, list(map(str, args)), catch_exceptions=False, env={"COLUMNS": "300"})


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text), skipinitialspace=True))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def read(*paths, input_files=None):
    return read_runs(paths, input_files or InputFiles(), pytest.fail)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcsim")
    for seed in range(4):
        (folder / f"run{seed}.csv.xz").write_bytes(lzma.compress(run_text(seed, jobs=20 + 10 * seed).encode()))
    (folder / "test.csv").write_text(run_text(10))
    (folder / "long.csv").write_text(run_text(11, jobs=250))
    for seed, (name, (cores, speed)) in enumerate(PLATFORMS.items()):
        (folder / f"{name}.xml").write_text(platform_text(cores, speed))
        (folder / f"{name}.1.csv").write_text(run_text(seed, 60, cores, speed))
    for jobs in (40, 60):
        (folder / f"workload{jobs}.json").write_text(workload_text(jobs))
    (folder / "datasets.json").write_text(json.dumps({"raw": {"num_files": 120, "filesize": 5e8}}))
    runs = sorted(folder.glob("run*"))
    for name, args in {
        "ordered": [*runs, "--start-order"],
        "plain": runs,
        "portable": [folder / "small.1.csv", folder / "quick.1.csv", "--platform", folder, "--workload", folder],
    }.items():
        assert command("train", *args, "--model", folder / name, *TINY_FLAGS).exit_code == 0
    return folder


@pytest.fixture
def predict(folder, tmp_path):
    def predict(rows, model="plain", *flags):
        with (tmp_path / "jobs.csv").open("w", newline="") as file:
            csv.writer(file).writerows([GIVEN, *([row[name] for name in GIVEN] for row in rows)])
        return rows_of(command("predict", tmp_path / "jobs.csv", "--model", folder / model, *flags).stdout)

    return predict


def test_the_metrics():
    score = scores(Times(*[np.array([0.0, 2, 4, 6])] * 5), Times(*[np.array([0.0, 2, 4, 10])] * 5))["end"]
    assert (score.mse, score.rmse, score.mae, score.r2) == (4, 2, 1, pytest.approx(0.2))
    assert scores(Times(*np.zeros((5, 3))), Times(*np.ones((5, 3))))["input"].r2 is None


def test_calibration_finds_the_cores_and_the_submit_times(folder, tmp_path):
    workloads = calibrate(read(*folder.glob("run*"))).workloads
    assert 12 * workloads["skim"].core_factor == pytest.approx(1, rel=0.15)
    assert 12 * workloads["reco"].core_factor == pytest.approx(4, rel=0.15)
    assert workloads["reco"].request.submit_time == 0  # it had to wait, so its first start says nothing
    (tmp_path / "idle.csv").write_text(run_text(0, jobs=5, cores=100))
    assert calibrate(read(tmp_path / "idle.csv")).workloads["reco"].request.submit_time == 50


def test_calibration_finds_a_workload_that_computes_in_parallel(folder):
    [(batch, times)] = read(folder / "test.csv")
    speed_up = np.where(batch.workload == batch.names.index("reco"), 4, 1)
    workloads = calibrate([Run(batch, times._replace(compute=times.compute / speed_up))]).workloads
    assert workloads["skim"].compute_factor == pytest.approx(4 * workloads["reco"].compute_factor)


def test_with_the_order_of_starting_it_follows_a_run_five_times_as_long(folder):
    for name in ("test.csv", "long.csv"):
        result = evaluate(model_file.load(folder / "ordered"), read(folder / name), ablate=False)
        assert min(result.scores[time].r2 for time in ("start", "end", "compute", "input")) > 0.98


@pytest.mark.parametrize("encoder", ["bigru", "bilstm", "transformer"])
def test_each_encoder_learns_what_the_estimate_misses(folder, encoder):
    trained = train(read(*sorted(folder.glob("run*"))), TrainingOptions(encoder=encoder, **TINY))
    result = evaluate(trained, read(folder / "test.csv"), ablate=False)
    assert result.scores["output"].mse < result.ablation["network"]["output"].mse / 4
    assert result.scores["start"].r2 > 0.5


def test_it_carries_over_to_a_larger_and_faster_platform(folder):
    input_files = InputFiles([folder], [folder])
    trained = train(
        read(folder / "small.1.csv", folder / "quick.1.csv", input_files=input_files),
        TrainingOptions(start_order=True, **TINY),
    )
    result = evaluate(trained, read(folder / "vast.1.csv", input_files=input_files), ablate=False)
    assert result.scores["compute"].r2 > 0.99
    assert result.scores["start"].r2 > 0.9


@pytest.mark.parametrize("start_order", [False, True])
def test_the_order_of_a_training_runs_rows_teaches_nothing(folder, tmp_path, start_order):
    header, *lines = (folder / "test.csv").read_text().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (tmp_path / "shuffled.csv").write_text(header + re.sub(r"_\d+,", "_7,", "".join(lines)))
    for name, path in (("one", folder / "test.csv"), ("other", tmp_path / "shuffled.csv")):
        model_file.save(tmp_path / name, train(read(path), TrainingOptions(start_order=start_order, hidden=4, steps=3)))
    assert (tmp_path / "one").read_bytes() == (tmp_path / "other").read_bytes()


def test_neither_rows_order_nor_tags_numbers_change_a_prediction(folder, predict):
    rows = rows_of((folder / "test.csv").read_text())
    rows += rows[:1] * 15
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = [rows[at] | {"job.tag": re.sub(r"\d+$", str(new), rows[at]["job.tag"])} for new, at in enumerate(order)]
    first, second = predict(rows), predict(shuffled)
    assert [row["job.tag"] for row in second] == [row["job.tag"] for row in shuffled]
    assert [list(first[at].values())[1:] for at in order] == [list(row.values())[1:] for row in second]


@pytest.mark.parametrize("flags", [["plain"], ["ordered", "--start-order"]])
@pytest.mark.parametrize("count", [1, 10, 75])
def test_times_make_sense_whatever_the_jobs(predict, flags, count):
    draw = random.Random(count)
    jobs = [[f"job_{draw.choice(['skim', 'new'])}_1", *draw.choices([0, 1, 1e9, 1e28], k=3)] for _ in range(count)]
    rows = predict([dict(zip(GIVEN, job, strict=True)) for job in jobs], *flags)
    assert list(rows[0]) == list(COLUMNS)
    assert column(rows, "job.flops").tolist() == [job[1] for job in jobs]
    assert (column(rows, "job.end") >= column(rows, "job.start")).all()
    assert all((column(rows, name) >= 0).all() for name in list(COLUMNS)[3:])
    assert flags == ["plain"] or (np.diff(column(rows, "job.start")) >= 0).all()


def test_tags_stay_text(predict, caplog):
    kept, guarded = ["job_skim_1", 'a,"b"', "x;=1", "café", "42"], ["=1+1", "@a", "-2", "+b", "007", "1e5", "3/4"]
    rows = predict([dict.fromkeys(GIVEN, 1) | {"job.tag": tag} for tag in kept + guarded])
    assert [row["job.tag"] for row in rows] == kept + [f"'{tag}" for tag in guarded]
    assert "no workload named ''" in caplog.text


def test_a_batch_is_drawn_from_the_workload_alone(folder):
    def draw(*flags):
        files = ["--workload", folder / "workload60.json", "--platform", folder / "vast.xml"]
        return rows_of(command("predict", "--model", folder / "portable", *files, *flags).stdout)

    rows, real = draw(), rows_of((folder / "vast.1.csv").read_text())
    assert rows == draw("--seed", 0) != draw("--seed", 1)
    assert Counter(row["job.tag"] for row in rows) == Counter(row["job.tag"] for row in real)
    for name in ("job.flops", "infiles.size", "outfiles.size", "job.computetime", "job.end"):
        assert column(rows, name).mean() == pytest.approx(column(real, name).mean(), rel=0.25)
    assert column(rows[-60:], "job.start").min() >= 100
    assert set(column(draw("--dataset", folder / "datasets.json"), "infiles.size")) == {1e9}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flops": None}, "it has no flops"),
        ({"flops": {"type": "histogram", "counts": [1, 2], "bins": [0, 1]}}, "one more than the counts"),
        ({"flops": {"type": "histogram", "counts": [0], "bins": [0, 1]}}, "no counts above zero"),
        ({"num_jobs": 10**9}, "adds up to 3,000,000,000"),
    ],
)
def test_a_workload_that_cannot_be_drawn_from(folder, tmp_path, changes, message):
    (tmp_path / "w.json").write_text(workload_text(**changes))
    with pytest.raises(InputError, match=message):
        command("predict", "--model", folder / "plain", "--workload", tmp_path / "w.json")


def test_evaluate_prints_scores_and_ablation_and_writes_a_page(folder, tmp_path):
    (run := tmp_path / "<b>.csv").write_text((folder / "test.csv").read_text())
    text = command("evaluate", run, "--model", folder / "ordered", "--report", tmp_path / "page.html").stdout
    assert all(name in text for name in ("MSE", "RMSE", "MAE", "R²", "the network"))
    ablation = {name: float(re.search(rf"^{name} +(\S+)", text, re.M)[1]) for name in ("position", "output size")}
    assert ablation["position"] < 0.5 < 0.9 < ablation["output size"]
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 10
    assert "&lt;b&gt;.csv" in page
    assert not re.search(r"<script|src=|https?:|\bnan\b", page)


def test_a_feature_withheld_in_training_stays_withheld(folder, tmp_path):
    command("train", folder / "test.csv", "--model", tmp_path / "blind", "--without", "flops,workload", "--steps", 3)
    result = evaluate(model_file.load(tmp_path / "blind"), read(folder / "test.csv"))
    assert result.scores["compute"].r2 < 0.1
    assert list(result.ablation) == ["input", "output", "network"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("predict test.csv --model ordered", "trained with --start-order"),
        ("predict test.csv --model plain --start-order", "trained without --start-order"),
        ("predict test.csv --model portable", "trained on 2 platforms"),
        ("predict test.csv --model plain --platform vast.xml", "trained without platform files"),
        ("predict test.csv --model absent", "absent: no such file"),
        ("predict test.csv --model test.csv", "not a surrogate model"),
        ("predict vast.xml --model plain", "has no header"),
        ("train test.csv --model new --platform .", "cannot tell which platform"),
        ("train long.csv --model new --workload .", "cannot tell which workload"),
        ("train test.csv --model absent/new", "cannot be written"),
    ],
)
def test_a_mismatch_names_its_cause(folder, monkeypatch, args, message):
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match=message):
        command(*args.split())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("predict --model plain", "give JOBS.csv"),
        ("predict --model ordered --workload workload40.json --start-order", "in which order"),
        ("train test.csv --model test.csv", "would be overwritten"),
        ("evaluate test.csv --model plain --report plain", "would be overwritten"),
        ("train test.csv --model new --without colour", "'colour' is none of"),
        ("train test.csv --model new --device tpu", "no device named"),
    ],
)
def test_bad_usage(folder, monkeypatch, args, message):
    monkeypatch.chdir(folder)
    done = command(*args.split())
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("job.tag,job.flops,infiles.size\na,1,2\n", r"jobs.csv:1: no column for outfiles.size"),
        (",".join(GIVEN) + "\na,1,2,3\nb,lots,2,3\n", r"jobs.csv:3: column job.flops: 'lots'"),
        (",".join(GIVEN) + "\n", "no jobs"),
        (",".join(GIVEN) + "\na,1,2,3\nb,4,5,6\nTotal,5,7,9\n", "jobs.csv:4: 'Total' is the sum"),
        (run_text(1, 2) + run_text(2, 2), "several runs"),
    ],
    ids=["column", "cell", "empty", "totals", "joined"],
)
def test_a_bad_batch_is_refused(folder, tmp_path, text, message):
    (tmp_path / "jobs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        command("predict", tmp_path / "jobs.csv", "--model", folder / "plain")


def test_suspect_runs_are_warned_of(folder, tmp_path, caplog):
    (torn := tmp_path / "torn.csv").write_text((folder / "small.1.csv").read_text()[:-60])
    flags = ["--workload", folder / "workload60.json", "--model", tmp_path / "model", "--steps", 1]
    assert command("train", torn, folder / "vast.1.csv", *flags).exit_code == 0
    assert all(part in caplog.text for part in ("torn.csv:181", "179 of its workloads' 180", "3.0 times as fast"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a surrogate model"),
        (lambda data: safetensors.numpy.save({"a": np.zeros(2)}), "not a surrogate model"),
        (lambda data: data[:-9], "damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b'window\\":10', b'window\\":11'), "checksum"),
        (lambda data: data.replace(b'version\\":2', b'version\\":3'), "of version 3"),
    ],
)
def test_a_damaged_model_is_refused(folder, tmp_path, damage, message):
    (tmp_path / "model").write_bytes(damage((folder / "plain").read_bytes()))
    with pytest.raises(InputError, match=message):
        model_file.load(tmp_path / "model")


@pytest.mark.parametrize(("name", "flags"), [("plain", []), ("ordered", ["--start-order"])])
def test_a_model_of_version_1_predicts_what_it_did(tmp_path, name, flags):
    unpack(DATA / "surrogate-1.tar.xz", tmp_path)
    found = rows_of(command("predict", tmp_path / "jobs.csv", "--model", tmp_path / name, *flags).stdout)
    expected = rows_of((tmp_path / f"{name}.csv").read_text())
    for time in ("job.start", "job.end", "job.computetime", "infiles.transfertime", "outfiles.transfertime"):
        assert column(found, time) == pytest.approx(column(expected, time), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("windows.FEATURES", lambda names: names[::-1], "inputs differ in their order"),
        ("windows.FEATURES", lambda names: names[:-1], "inputs differ in transfer_share"),
        ("windows.BLOCK_BYTES", lambda size: 2 * size, "input_blocks, last_block, output_blocks meant something else"),
        ("physics.SHARPNESS", lambda power: power + 1, "memory_bound.* meant something else"),
        ("model.encoder", lambda build: lambda kind, hidden: build(kind, hidden, layers=2), "weights lack"),
    ],
)
def test_a_model_with_other_inputs_or_sizes_than_the_code_is_refused(folder, monkeypatch, name, edit, message):
    name = f"predictors.surrogate.{name}"
    monkeypatch.setattr(name, edit(pkgutil.resolve_name(name)))
    with pytest.raises(InputError, match=f"does not fit this version.*{message}.*Train it again"):
        model_file.load(folder / "plain")


def test_without_torch_it_says_how_to_get_it(folder, monkeypatch):
    monkeypatch.setattr(commands, "has_torch", lambda: False)
    with pytest.raises(InputError, match=r"needs torch.*neural"):
        command("predict", folder / "test.csv", "--model", folder / "plain")


def test_another_process_predicts_the_same(folder):
    args = ["predict", folder / "test.csv", "--model", folder / "plain"]
    assert erelong("surrogate", *args).stdout == command(*args).stdout
