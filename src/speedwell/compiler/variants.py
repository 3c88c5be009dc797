"""What the back ends share: one candidate, with a variant for each kind of input that was captured."""

from collections.abc import Iterable, Sequence

INDENT = "    "


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines] or [INDENT + "pass"]


def emit_variants(name: str, parameters: Sequence[str], variants: Sequence[str]) -> str:
    """An entry that tries each variant in turn. One that declines has changed nothing."""
    arguments = ", ".join(["module", *parameters])
    lines = []
    for variant in variants[:-1]:
        lines += ["try:", *indented([f"return {variant}({arguments})"]), "except Fallback:", *indented([])]
    lines.append(f"return {variants[-1]}({arguments})")
    return "\n".join([f"def {name}({arguments}):", *indented(lines)]) + "\n"


VARIANT_LIMIT = 3
