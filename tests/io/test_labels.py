import json
import sys

import numpy as np
import pytest
from plain import scattered_spd

from geodesica.cli import main
from geodesica.io.labels import read_labels

LABELS = ["left", "right", "right", "left", "left", "right"]


@pytest.fixture
def read(tmp_path):
    np.save(tmp_path / "points.npy", np.zeros((6, 3, 3)))

    def read(lines, column=""):
        (tmp_path / "labels.csv").write_text("\n".join(lines) + "\n")
        return read_labels(f"{tmp_path / 'labels.csv'}{column}", tmp_path / "points.npy", 6).tolist()

    return read


@pytest.mark.parametrize(
    "lines",
    [
        LABELS,
        ["Session 2", "", "hand", *LABELS],
        ["0", *LABELS],
        [", ".join(LABELS)],
        [" ".join(LABELS)],
        [f'"{label}";;' for label in LABELS],
        [",hand", *(f"{k},{label}" for k, label in enumerate(LABELS))],
        ['"hand"', *(f'"{k + 1}" "{label}"' for k, label in enumerate(LABELS))],
        ["    hand", *(f"{k}  {label:>5}" for k, label in enumerate(LABELS))],
    ],
)
def test_labels_as_people_save_them(read, lines):
    assert read(lines) == LABELS


def test_labels_that_are_not_utf8_stay_apart(tmp_path):
    np.save(tmp_path / "points.npy", np.zeros((4, 3, 3)))
    (tmp_path / "labels.csv").write_text("é\nè\né\nè\n", "cp1252")
    assert len(set(read_labels(str(tmp_path / "labels.csv"), tmp_path / "points.npy", 4))) == 2


def test_spellings_of_one_label_are_one_class(read):
    assert read(["côté", "co\u0302te\u0301", "a"] * 2) == ["côté", "côté", "a"] * 2
    with pytest.warns(UserWarning, match="'Left' is read as 'left'"):
        assert read([*LABELS[:4], "Left", "right"]) == LABELS


def test_a_column_by_name(read):
    table = ["trial\tHand\trun", *(f"{k}\t{label}\t{k // 3}" for k, label in enumerate(LABELS))]
    assert read(table, ":hand") == LABELS
    assert read([table[0], "-\t\t[s]", *table[1:]], ":hand") == LABELS
    assert read(table, ":run") == list("000111")
    with pytest.raises(ValueError, match=r"Which column.*trial, Hand, run"):
        read(table)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["hand", *LABELS[:3], "", *LABELS[4:]], "looks like a header"),
        (["left", *LABELS], "has 7 labels"),
        (list("9000111"), "has 7 labels"),
        ([], "has 0 labels"),
    ],
)
def test_labels_are_never_shifted(read, lines, cause):
    with pytest.raises(ValueError, match=cause):
        read(lines)


def test_missing_and_constant_labels(rng, tmp_path, monkeypatch, capsys):
    def compare(*options):
        monkeypatch.setattr(sys, "argv", ["geodesica", "compare", "data.npz", "--metric", "aff", "--json", *options])
        with pytest.raises(SystemExit):
            main()
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", covs=scattered_spd(rng, 30, 2, 0.3), labels=np.zeros(30))
    assert json.loads(compare().out)["labels"] is None
    (tmp_path / "hands.txt").write_text("\n".join([*LABELS * 4, "NaN", *LABELS[1:]]))
    assert "no value for sample 24" in compare("--labels", "hands.txt").err
