import pytest

from geodesica.io.subjects import Subjects


@pytest.fixture
def read(tmp_path):
    def read(text, *names):
        (tmp_path / "subjects.csv").write_text(text, "utf-8")
        subjects = Subjects(tmp_path / "subjects.csv", names)
        return [subjects.variable(name) for name in names]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,group,age\na,none,30.5\nb,sévère,41\nc,none,52\n",
        "\ufeffGroup by age;;\n;;\nID;GROUP;Age (years)\r\na;none;30,5\r\nb;sévère;41\r\n;;\r\nc;None ;52\r\n",
        "Study of group and age\nid\tgroup\tage\tnote\na\tnone\t30.5\nb\tsévère\t41\tmoved\n# x\nc\tnone.\t52\t\n",
        '"weight, kg",group,"Age\n[years]",note\n70,none,"30,5","one\ntwo\n"\n80,sévère,41,\n90,none,52,"5"" tall"\n',
        '"group" "age"\n"1" "none" 30.5\n"2" "sévère" 41\n"3" "none" 52\n',
        "# age group\n30.5 none\n41 sévère\n52 none\n",
    ],
)
def test_dialects(read, text):
    group, age = read(text, "group", "age")
    assert (group.values.tolist(), group.levels) == ([0, 1, 0], ["none", "sévère"])
    assert (age.values.tolist(), age.levels) == ([30.5, 41, 52], [])


def test_levels_are_in_natural_order(read):
    assert read("visit\nweek 10\nweek 2\nWeek 10\n", "visit")[0].counts == {"week 2": 1, "week 10": 2}


def test_rows_of_names_alone_are_no_titles(read):
    assert read("file,group\na.nii,x\nb.nii,y\n", "group")[0].counts == {"x": 1, "y": 1}
    assert read("group\nmild AD\nM\n", "group")[0].levels == ["M", "mild AD"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,\nc,3", "line 3, column 'Age': the value is missing"),
        ('"a\nb",1\nb,#N/A\nc,3', "line 4, column 'Age': the value is missing"),
        ("a,1\nb,2O\nc,3", "line 3, column 'Age': '2O' is not a number"),
        ("a,old\nb,2\nc,young", "line 3, column 'Age': '2' is a number among names"),
        ("a,1 y\nb,2 y\nc,3 y", "line 2, column 'Age': '1 y' is not a plain number"),
        ("a,1\nb,inf", "line 3: 'Age' is not finite"),
        ("a,1,5\nb,2,5", "line 2: the header names 2 columns, and this row has 3"),
        ("a,1\n2\nc,3", "line 3: the header names 2 columns, and this row has 1"),
        ("a,1\nb,3\nMean,2", "line 4: 'Mean' is a summary"),
    ],
)
def test_faults_are_located(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read(f"id,Age\n{rows}\n", "age")


def test_columns_must_be_found_once(read):
    text = "My study,,\nid,score (pre),score (post)\na,1,2\nb,3,4\n"
    assert read(text, "score (post)")[0].values.tolist() == [2, 4]
    with pytest.raises(ValueError, match="several columns named 'score'"):
        read(text, "score")
    with pytest.raises(ValueError, match=r"no column 'age'. Its header has: id, score"):
        read(text, "age")
