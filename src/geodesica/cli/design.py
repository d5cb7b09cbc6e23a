"""From a table of subjects to a linear model: what `test` and `dti test` share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.options import name_option
from geodesica.cli.output import complain

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.io.subjects import Variable

Tested = Annotated[list[str], name_option("The column whose effect is in question. Several are tested together.")]
Confounds = Annotated[list[str] | None, name_option("Columns to allow for, such as age,sex.")]
Groups = Annotated[str | None, name_option("The column of the subject or pair, whose rows are not independent.")]
Categorical = Annotated[list[str] | None, name_option("Columns whose numbers are names, such as sites 1, 2 and 3.")]
Only = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Use only such rows. Repeat it for more values.")
]
SkipMissing = Annotated[bool, typer.Option("--skip-missing", help="Leave out and count rows with a missing cell.")]
Level = Annotated[float, typer.Option(metavar="CHANCE", help="The significance level: the family-wise error rate.")]
Permutations = Annotated[int, typer.Option(min=1, metavar="N", help="The number of permutations of the subjects.")]

_IDENTIFIER = re.compile(r"(?i)(sub(j|ject)?|participant|pair|family)([\W_]*id)?|id|patient[\W_]*id")
_CODE = re.compile(rf"(?i)site|scanner|cent(er|re)|group|diagnosis|condition|{_IDENTIFIER.pattern[4:]}")
_ROWS = re.compile(r"""'[^']*'|"[^"]*"|\brow(s?) (\d+(?: and \d+)?)""")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must be a probability such as 0.05, not {level:g}.")


class Study:
    """The table and the roles of its columns. `code` reads them, once `subjects.rows` are settled."""

    def __init__(
        self,
        path: Path,
        tested: list[str],
        confounds: list[str] | None,
        groups: str | None,
        categorical: list[str] | None,
        only: list[str] | None,
    ) -> None:
        from geodesica.io.subjects import Subjects

        self.subjects = Subjects(path, [*tested, *(confounds or []), *filter(None, [groups])])
        self._tested, self._confounds, self._categorical = map(self._titles, (tested, confounds, categorical))
        self._groups, self._only = groups and self.subjects.title(groups), only or []
        if not self._tested:
            raise ValueError(f"--tested names no column. {path} has: {', '.join(self.subjects.names)}.")
        if both := [name for name in self._tested if name in self._confounds]:
            raise ValueError(f"Column {both[0]!r} is both tested and a confound. Leave it out of one.")

    def code(self, skip_missing: bool = False) -> None:
        """Refuses a design that cannot answer the question."""
        from geodesica.learning.inference.design import Design

        self._select(skip_missing)
        self.tested, self.confounds = (list(map(self._variable, names)) for names in (self._tested, self._confounds))
        self.groups = self.subjects.factor(self._groups).values if self._groups else None
        for variable in self.tested:
            if len(variable.levels) == 1:
                raise ValueError(
                    f"{self.subjects.path}: column {variable.name!r} is {variable.levels[0]!r} in every row, so it "
                    "has no effect to test. Test a column that varies."
                )
        try:
            Design(len(self.subjects.rows), **self.arguments).require_replicates()
        except ValueError as error:
            raise ValueError(f"{self.subjects.path}: {_ROWS.sub(self._as_lines, str(error))}") from None
        self._warn()

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `regression_test`."""
        return {"tested": _columns(self.tested), "confounds": _columns(self.confounds) or None, "groups": self.groups}

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "n": len(self.subjects.rows),
            "incomplete": self._incomplete,
            "tested": self._tested,
            "confounds": self._confounds,
            "groups": self._groups,
            "n_groups": len(self.subjects.rows if self.groups is None else set(self.groups)),
            "levels": {each.name: each.counts for each in (*self.tested, *self.confounds) if each.levels},
        }

    @property
    def question(self) -> str:
        given = f", given {', '.join(self._confounds)}" if self._confounds else ""
        return f"Effect of {' and '.join(self._tested)}{given}"

    def describe(self) -> list[str]:
        """How each column was read, so that a misreading shows."""
        roles = {"Tested": self.tested, "Confound": self.confounds}
        lines = [f"{role}: {each.name} ({_content(each)})" for role, variables in roles.items() for each in variables]
        if self._incomplete:
            lines.append(f"Left out for a missing cell: {self._incomplete:,} of the rows")
        if self._groups:
            return [*lines, f"Independent: {self.summary['n_groups']:,} groups, by {self._groups}"]
        return [*lines, "Independent: all rows"]

    def _titles(self, given: list[str] | None) -> list[str]:
        names = (part for name in given or [] for part in ([name] if self.subjects.has(name) else name.split(",")))
        return list(dict.fromkeys(self.subjects.title(name) for name in names if name.strip()))

    def _select(self, skip_missing: bool) -> None:
        wanted: dict[str, list[str]] = {}
        for condition in self._only:
            name, equals, value = condition.partition("=")
            if not equals:
                raise ValueError(f"--only takes a column and a value, such as visit=1, not {condition!r}.")
            wanted.setdefault(self.subjects.title(name), []).append(value)
        self._incomplete = 0
        for name in [*wanted, *self._tested, *self._confounds, *filter(None, [self._groups])]:
            self._incomplete += self.subjects.drop_gaps(name) if skip_missing else 0
            if name in wanted:
                self.subjects.keep(name, wanted[name])

    def _variable(self, name: str) -> "Variable":
        variable = self.subjects.factor(name) if name in self._categorical else self.subjects.variable(name)
        if len(variable.levels) == len(variable.values) > 1:
            raise ValueError(
                f"{self.subjects.path}: column {name!r} has another name in each row, so it would explain everything. "
                "Leave it out."
            )
        return variable

    def _as_lines(self, match: re.Match[str]) -> str:
        """The library counts the rows in use, from 0. What stands in quotes is the user's."""
        if not match[2]:
            return match[0]
        return f"line{match[1]} " + " and ".join(str(self.subjects.line(int(k))) for k in match[2].split(" and "))

    def _warn(self) -> None:
        for name, values, levels in (*self.tested, *self.confounds):
            if not levels and _CODE.fullmatch(name) and len(set(values)) > 2:
                complain(
                    "Warning", f"Column {name!r} counts as a quantity. If its numbers are names, use --categorical."
                )
        for variable in self.confounds:
            if lone := [k for k, count in enumerate(variable.counts.values()) if count == 1]:
                cause = f"no other row has {variable.levels[lone[0]]!r}, so this one tells nothing. Is it misspelt?"
                row = list(variable.values).index(lone[0])
                complain("Warning", str(self.subjects.error(row, cause, variable.name)))
        for name in [] if self._groups else filter(_IDENTIFIER.fullmatch, self.subjects.names):
            if name not in (*self._tested, *self._confounds) and self.subjects.repeats(name):
                complain("Warning", f"Some rows share their {name!r}, but count as independent. Name it in --groups.")


def _columns(variables: Sequence["Variable"]) -> dict[str, "Array"]:
    return {name: column for variable in variables for name, column in variable.columns.items()}


def _content(variable: "Variable") -> str:
    if not variable.levels:
        return f"numbers from {variable.values.min():g} to {variable.values.max():g}"
    counts = [f"{level}: {count:,}" for level, count in variable.counts.items()]
    return ", ".join(counts[:8]) + f" and {len(counts) - 8:,} more" * (len(counts) > 8)
