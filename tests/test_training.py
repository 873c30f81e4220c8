"""`fixguard train` and `fixguard reproduce`, and the parts that keep their figures honest."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixguard._core import ffi, lib
from fixguard.errors import FixguardError
from fixguard.evaluation import WindowCounts, count_windows
from fixguard.manifest import load_manifest
from fixguard.model_file import load_model
from fixguard_cli.main import main
from fixguard_codegen import emit_c
from fixguard_codegen.cost import measure
from fixguard_codegen.toolchain import COMPILER
from fixguard_train import papers
from fixguard_train.candidates import CANDIDATES, choose
from fixguard_train.dataset import from_table
from fixguard_train.dump_table import dump_table
from fixguard_train.search import Plan, search
from fixguard_train.splits import CONFIRM, split
from fixguard_train.tables import join_tables, load_tables
from fixguard_train.thresholds import FalseAlarms, alarm_levels, threshold
from workbook import workbook

TABLE = workbook(2400, rate_hz=1)
QUICK = ("--family", "logistic-2", "--family", "tree-24")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """In this process, because importing scikit-learn takes longer than these searches."""
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("table.csv")

    def command(*arguments):
        status = main([*map(str, arguments), "--jobs", "1"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and not status else out + err

    return command


@pytest.fixture
def data(tmp_path):
    TABLE.write_parquet(tmp_path / "table")
    return from_table(load_tables([tmp_path / "table"]))


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(["clean", "both", "attack"]), min_size=2, max_size=14),
    st.integers(0, 9),
)
def test_no_recording_is_parted_and_every_fit_has_both_classes(labels, seed):
    source = np.repeat(np.arange(len(labels)), 2)
    kind = np.ravel([{"clean": (0, 0), "both": (0, 1), "attack": (2, 2)}[one] for one in labels])
    enough = min(len(labels) - labels.count("clean"), len(labels) - labels.count("attack")) >= 2
    if not enough:
        with pytest.raises(FixguardError, match=r"too few recordings|one class only"):
            split(source, source * 1.0, kind, kind == 0, seed)
        return
    fold = split(source, source * 1.0, kind, kind == 0, seed).fold
    assert (fold[::2] == fold[1::2]).all()
    for left_out in [fold == k for k in range(4)] + [fold % 2 == 0, fold % 2 == 1]:
        assert len(set(kind[~left_out & (fold != CONFIRM)] > 0)) == 2


def test_the_only_recording_is_cut_into_stretches_of_time():
    t_s = np.arange(100.0)
    kind = (t_s >= 40).astype(int)
    fold = split(np.zeros(100, int), t_s, kind, kind == 0, 0).fold
    order = [0, 1, 2, 3, CONFIRM]
    assert fold.tolist() == [*np.repeat(order, 8), *np.repeat(order, 12)]


@given(st.lists(st.booleans(), min_size=1, max_size=20))
def test_alarm_rule_is_the_cores(flags):
    judge, alarmed = ffi.new("fg_judge_t *"), []
    for second, flag in enumerate(flags):
        evidence = ffi.new("fg_evidence_t *", {"t_us": second * 10**6})
        lib.fg_evidence_add_score(evidence, flag)
        lib.fg_judge_weigh(judge, evidence)
        alarmed.append(judge.verdict.state == lib.FG_STATE_SPOOFED)
    levels = alarm_levels(np.array(flags, float), np.zeros(len(flags), int))
    assert np.logical_or.accumulate(levels > 0).tolist() == alarmed


def test_threshold_from_two_hours_holds_for_two_hundred():
    def scores(hours, seed):  # Each lasts a few seconds, as a turn or a reflection does.
        return np.random.default_rng(seed).exponential(size=hours * 900).repeat(4)

    seen = scores(2, 0)
    level = threshold(seen, np.zeros(len(seen), int), np.arange(len(seen)), FalseAlarms(0.05, True))
    assert level > seen.max()
    assert 1 <= (scores(200, 1)[::4] > level).sum() <= 30  # The budget is ten.


def test_untouched_rows_change_nothing_but_the_confirmation(data):
    plan = Plan(candidates=tuple(choose(("logistic-2", "tree-24"))))
    first = search(data, plan)
    spoilt = np.where((first.split.fold == CONFIRM)[:, None], data.x[::-1] * 3, data.x)
    second = search(replace(data, x=spoilt), plan)
    assert second.selected.model == first.selected.model
    assert second.confirmed != first.confirmed
    # The figures are those of the integer model that is written.
    rows = (first.split.fold == CONFIRM) & data.attack
    detected = first.selected.model.predict(data.x[rows][:, first.selected.columns]).sum()
    assert detected == first.confirmed.detected > 0.3 * rows.sum()


def test_a_false_alarm_on_untouched_rows_raises_the_threshold(data):
    plan = Plan(false_alarms=FalseAlarms(1, True), candidates=tuple(choose(("logistic-2",))))
    first = search(data, plan)
    rows = (first.split.fold == CONFIRM) & data.harmless
    loudest = data.x[first.scores.argmax()]
    second = search(replace(data, x=np.where(rows[:, None], loudest, data.x)), plan)
    verdicts = [s.selected.model.predict([loudest[s.selected.columns]])[0] for s in (first, second)]
    assert (verdicts, second.raised) == ([1, 0], True)
    assert second.confirmed.false_alarms == rows.sum()


def test_every_family_converts_and_the_hopeless_are_discarded(data):
    smallest = tuple({c.family: c for c in CANDIDATES[::-1]}.values())
    found = search(data, Plan(candidates=smallest))
    assert len(found.finalists) + len(found.discarded) == len(smallest)
    assert found.discarded
    assert all("in screening" in why for why in found.discarded.values())


def test_the_smallest_of_equals_is_chosen(run):
    TABLE.with_columns(CN0=pl.col("CN0") + 30 * pl.col("Output").sign()).write_csv("easy.csv")
    families = ("--family", "tree-2", "--family", "boosting-24x4")
    _, result = run("train", "easy.csv", "--out", "m.json", "--json", *families)
    assert result["selected"] == "tree-2"


@pytest.mark.parametrize("flash_bytes", [512, 4096])
def test_the_compiled_model_fits(run, flash_bytes, tmp_path):
    families = (*QUICK, "--family", "boosting-24x4")
    _, result = run(
        "train", "table.csv", "--out", "m.json", "--flash", flash_bytes, "--json", *families
    )
    for candidate in result["candidates"]:
        assert candidate["fits_budget"] == (candidate["flash_bytes"] <= flash_bytes)
        assert candidate["p_false_alarm"] <= 0.004
    assert any(not c["fits_budget"] for c in result["candidates"]) == (flash_bytes == 512)
    emit_c(load_model(tmp_path / "m.json"), tmp_path)
    subprocess.run([COMPILER, "-mthumb", "-mcpu=cortex-m4", "-O2", "-c", "model.c"], check=True)
    sizes = subprocess.check_output([COMPILER.replace("gcc", "size"), "model.o"]).split()
    [selected] = (c for c in result["candidates"] if c["name"] == result["selected"])
    assert int(sizes[6]) + int(sizes[7]) <= selected["flash_bytes"] <= flash_bytes
    assert selected["flash_bytes"] % 4 == 0  # An object file pads its code to whole words.


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (TABLE, ["--flash", "8"], "B over the 8 allowed"),
        (TABLE, ["--ram", "1B"], "B of RAM"),
        (TABLE, ["--latency", "1ns"], "us of latency"),
        (TABLE, ["--energy", "1nJ", "--target", "host"], "uJ of energy"),
        (TABLE, ["--family", "oracle"], "no family is called 'oracle'"),
        (TABLE, ["--card", "bad.csv"], "would overwrite"),
        (TABLE, ["--card", "bad.csv/card.html"], "cannot be written"),
        (TABLE, ["--inject"], "columns 'file' and 'label'"),
        (TABLE.drop("RX", "TOW"), ["--false-alarms", "1/h"], "need a column of seconds"),
        (TABLE.with_columns(Output=0), [], "one class only"),
        (TABLE.drop("Output"), [], "label column is missing"),
        (TABLE.with_columns(CN0=45), [], "CN0 is constant"),
        (TABLE.with_columns(CN0=pl.col("CN0").shift()), [], "NaNs"),
        (TABLE.with_columns(flight=pl.col("Output") > 0), [], "too few recordings"),
        (TABLE[::200], [], "too few recordings"),
    ],
    ids=range(15),
)
def test_refusal_names_its_cause_and_leaves_the_old_model(run, table, options, cause, tmp_path):
    table.write_csv("bad.csv")
    (tmp_path / "m.json").write_text("old")
    status, said = run("train", "bad.csv", "--out", "m.json", *QUICK, *options)
    assert (status, (tmp_path / "m.json").read_text()) == (2, "old")
    assert cause in said


def test_a_table_saved_another_way_gives_the_same_file(run, tmp_path):
    text = "Flight 3\n" + TABLE.write_csv().replace(",", ";").replace(".", ",").lower()
    (tmp_path / "other.txt").write_text(text)
    for table, out, seed in (("table.csv", "a", 0), ("other.txt", "b", 0), ("table.csv", "c", 1)):
        assert run("train", table, "--out", out, "--seed", seed, *QUICK)[0] == 0
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_card_is_offline_and_names_stay_text(run, tmp_path):
    TABLE.write_csv("<img src=x>.csv")
    options = ("--card", "card.html", "--target", "companion", "--latency", "1s", *QUICK)
    status, said = run("train", "<img src=x>.csv", "--out", "m.json", *options)
    card = (tmp_path / "card.html").read_text()
    assert status == 0
    assert "On this host" in said
    assert "&lt;img src=x&gt;.csv" in card
    assert card.count("src=") == card.count('src="data:') + 1 == 5
    for part in (
        "against flash",
        "ROC",
        "Confusion",
        "Seconds to alarm",
        "importance",
        "PRN gives",
    ):
        assert part in card


def test_recordings_give_one_model_for_two_levels(run, corpus, tmp_path):
    rows = load_manifest(corpus / "MANIFEST.tsv")
    lines = [
        f"{row.path},{row.label},{row.clean_until_s},{row.alarm_by_s}\n"
        for row in rows
        if row.format in ("gnss-sdr", "nmea")
    ]
    (tmp_path / "m.csv").write_text("file,label,clean_until_s,alarm_by_s\n" + "".join(lines))
    levels = ("--level", "cn0", "--level", "correlator", "--flash", "2K")
    _, result = run("train", "m.csv", "--out", "m.json", "--json", *levels, *QUICK)
    assert result["candidates"][-1]["name"] == result["selected"]
    assert result["candidates"][-1]["flash_bytes"] <= 2048
    model = load_model(tmp_path / "m.json")
    assert [member.provenance["level"] for member in model.members] == ["correlator", "cn0"]
    for format in ("gnss-sdr", "nmea"):
        clean = next(row for row in rows[::-1] if row.format == format and row.label == "clean")
        assert count_windows(clean, model).harmless > 80
    _, said = run("train", "m.csv", "--out", "m.json", "--family", "logistic-2")
    assert "recordings lack its inputs" in said


def test_shipped_model_alone_on_recordings_that_it_never_saw(corpus):
    rows = [row for row in load_manifest(corpus / "MANIFEST.tsv") if row.group == "correlator"]
    counts = sum((count_windows(row, load_model()) for row in rows), WindowCounts())
    assert counts.attacked > 150
    assert counts.harmless > 480
    assert counts.missed <= 0.04 * counts.attacked
    assert counts.false_alarms <= 0.002 * counts.harmless


def test_shipped_model_has_each_level_within_8_kb():
    model = load_model()
    assert [member.provenance["level"] for member in model.members] == [
        "taps",
        "correlator",
        "signal",
    ]
    assert measure(model, "cortex-m4").flash_bytes <= 8192


@pytest.mark.parametrize("family", ["logistic", "mlp-4", "boosting-8x4"])
def test_more_evidence_never_lowers_the_score(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2)).astype(np.float32)
    attack = (x[:, 0] > 0.5) & (x[:, 1] < 0.5)  # The data speaks against the second's sense.
    candidate = next(c for c in CANDIDATES if c.name == family)
    estimator, columns = candidate.fit(x, attack, np.ones(len(x)), 0, [1, 1])
    scores = [estimator.predict_proba((x + step)[:, columns])[:, 1] for step in (0, [0, 9], 9)]
    assert (np.diff(scores, axis=0) >= -1e-6).all()
    assert scores[0][attack].mean() > scores[0][~attack].mean() + 0.3


def test_first_paper_scores_as_published_and_falls_on_other_recordings(run, corpus, tmp_path):
    options = ("--only", "rec05", "--json", "--card", "roc.html")
    _, result = run("reproduce", "classifiers", corpus / "MANIFEST.tsv", *options)
    assert len(result["models"]) == (tmp_path / "roc.html").read_text().count("<img") == 4
    for model in result["models"]:
        assert model["shuffled"]["accuracy"] >= model["published_accuracy"]
        assert model["leak_free"]["balanced_accuracy"] < 0.65
        assert len(model["fold_accuracies"]) == 6
    assert result["models"][1]["efficiency_db"] == 0


def test_second_paper_falls_too(corpus):
    rows = [row for row in load_manifest(corpus / "MANIFEST.tsv") if row.group == "correlator"]
    table = join_tables([dump_table(row, number, None) for number, row in enumerate(rows)])
    paper = replace(papers.papers(0)["ensembles"], folds=2)
    on = papers.prepare(paper, table, 4, 1000, 0)
    assert {"rx", "tow", "cp"} <= set(on.differenced)
    assert "cn0" not in on.differenced
    for result in papers.reproduce(paper, on, Plan().pool):
        assert result.shuffled.accuracy > 0.94
        assert result.leak_free.balanced_accuracy < 0.7
        assert "rx" in result.dropped


def test_paper_names_the_column_that_it_lacks(run):
    TABLE.drop("LC").write_csv("short.csv")
    status, said = run("reproduce", "ensembles", "short.csv")
    assert (status, "missing the column LC" in said) == (2, True)
    status, said = run("reproduce", "classifiers", "table.csv", "--rows", 400)
    assert (status, "split by time block" in said) == (0, True)


@pytest.mark.parametrize("weights", ["equal", "by class", "any"])
def test_boosting_in_bins_grows_the_trees_that_scikit_learn_does(weights):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2040, 4))
    x[:, 1], x[:, 2], x[:, 3] = x[:, 1].round(1), x[:, 2].clip(0), 7  # Few, tied and constant.
    attack = x.sum(axis=1) + rng.normal(size=len(x)) > 8
    weight = {"equal": np.ones(len(x)), "by class": 1 + attack / 3, "any": rng.random(len(x)) ** 4}
    [candidate] = choose(("boosting-24x4",))
    ours, _ = candidate.fit(x, attack, weight[weights], 0, None)
    plain = candidate.estimator(0, len(x)).fit(x, attack, sample_weight=weight[weights])
    unseen = np.vstack([x, rng.normal(size=(20_000, 4))])
    np.testing.assert_array_equal(ours.decision_function(unseen), plain.decision_function(unseen))
