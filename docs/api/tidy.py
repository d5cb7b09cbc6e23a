"""A Griffe extension for the API pages."""

import griffe


class Tidy(griffe.Extension):
    """Overrides take their parent's docstring. Attributes that only store an argument or a fit are dropped."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        for name, member in list(cls.members.items()):
            if member.is_alias or member.docstring:
                continue
            if member.is_function:
                inherited = (base.members[name].docstring for base in cls.mro() if name in base.members)
                member.docstring = None if name == "__init__" else next(filter(None, inherited), None)
            elif member.labels == {"instance-attribute"} and (member.value or name.endswith("_")):
                cls.del_member(name)
