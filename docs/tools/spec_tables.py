"""An MkDocs hook that ends each primitive's page with tables drawn from its ops' specs."""

import dataclasses
import inspect
from typing import Any, Literal, get_args, get_origin

import primlib as pl
from primlib.core.op import Role

_SHARED_PAGES = {
    "concat": "concat_and_sum",
    "sum": "concat_and_sum",
    "deconvolution": "convolution",
    "rnn_stack": "rnn",
}


def page_of(op: type[pl.Op]) -> str:
    module = op.__module__.rpartition(".")[2]
    return f"primitives/{_SHARED_PAGES.get(module, module)}.md"


def tables_for(page: str) -> str:
    ops = [op for op in pl.ops.all_ops().values() if page_of(op) == page]
    ops.sort(key=lambda op: (op.__module__, "Backward" in op.__name__))
    return "\n## Reference\n\n" + "\n".join(map(_section, ops)) if ops else ""


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    return markdown + tables_for(page.file.src_uri)


def _section(op: Any) -> str:
    lines = [f"### {op.__name__}", "", "```text", inspect.getdoc(op) or "", "```", ""]
    lines += ["| Field, in order | `Arg` | Use |", "|---|---|---|"]
    if "sources" in op.__dataclass_fields__:
        lines.append("| `sources` | `src(i)` | input |")
    lines += [
        f"| `{arg.name.lower()}` | `{arg.name}` | {_use(it)} |" for arg, it in op.roles.items()
    ]
    lines += [f"| none | `{arg.name}` | {_use(it)} |" for arg, it in op.extra_roles.items()]
    if op.parameters:
        lines += ["", "| Keyword | Takes | Default |", "|---|---|---|"]
    for name, annotation in op.parameters.items():
        default = op.__dataclass_fields__[name].default
        shown = "required" if default is dataclasses.MISSING else f"`{default!r}`"
        lines.append(f"| `{name}` | {', '.join(_choices(annotation))} | {shown} |")
    return "\n".join([*lines, ""])


def _use(role: Role) -> str:
    use = "input and output" if role.is_updated else "output" if role.is_output else "input"
    return f"{use}; may be `{role.in_place_of.name}`" if role.in_place_of else use


def _choices(annotation: Any) -> list[str]:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return [f"`{member!r}`" for member in members]
    if origin is tuple:
        return [f"a tuple of {members[0].__name__}"]
    if members:
        return [choice for member in members for choice in _choices(member)]
    return [annotation.__name__.replace("NoneType", "`None`")]
