"""A Griffe extension for the API pages."""

import re
from contextlib import suppress

import griffe

_INHERITED = ("Args", "Returns", "Yields")


class Tidy(griffe.Extension):
    """Overrides link to their parent's Args and Returns. An attribute is shown only if it has a text of its own."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        for name, member in list(cls.members.items()):
            if member.is_alias:
                continue
            if member.is_function and name != "__init__":
                _inherit(member, [base.members[name] for base in cls.mro() if name in base.members])
            elif member.is_attribute and not member.docstring:
                cls.del_member(name)

    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        """A default that names a constant shows its value."""
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName):
                with suppress(KeyError):  # the name is another library's
                    named = func.modules_collection[parameter.default.canonical_path]
                    if named.is_attribute and isinstance(named.value, str):
                        parameter.default = named.value


def _sections(function: griffe.Object) -> dict[str, str]:
    text = function.docstring.value if function.docstring else ""
    return {found[1]: found[0] for found in re.finditer(rf"^({'|'.join(_INHERITED)}):(?:\n+ .*)+", text, re.M)}


def _inherit(override: griffe.Function, parents: list[griffe.Object]) -> None:
    documented = [function for function in [override, *parents] if function.docstring]
    if not documented:
        return
    text, own = documented[0].docstring.value, _sections(override)
    if not override.docstring:
        text = text.split("\n\n")[0]
    # The farthest parent, since a nearer one may hold a copy, or only the arguments that it adds.
    source = next(filter(_sections, reversed(parents)), None)
    if source and (lacking := [body for title, body in _sections(source).items() if title not in own]):
        package = source.modules_collection[".".join(source.path.split(".")[:2])]
        if source.parent.name in (package.exports or ()):
            name = f"{source.parent.name}.{source.name}"
            lacking = [f"See [`{name}`][{package.path}.{name}] for the arguments and the result."]
        text = "\n\n".join([text, *lacking])  # a private parent has no page to link to, so its sections are copied
    like = documented[0].docstring
    override.docstring = griffe.Docstring(text, parent=override, parser=like.parser, parser_options=like.parser_options)
