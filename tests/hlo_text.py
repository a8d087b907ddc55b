"""Finds where an instruction lies among the loops of a compiled program's HLO text."""

import re
from math import prod

_CALLEES = re.compile(r"\b(?:body|condition|calls|to_apply|\w+_computations?)=(\{[^}]*\}|[^\s,]+)")
_COPY = re.compile(r"= s32\[([\d,]+)\]\S* (?:copy|select|transpose)\(")


def iterate_instructions(hlo_text):
    """Yield each instruction's line, with the number of `while` loops that enclose it."""
    pattern = r"(?ms)^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}"
    computations = re.findall(pattern, hlo_text)
    bodies = {name: body for _, name, body in computations}

    def visit_computation(name, loop_depth):
        for line in bodies[name].splitlines():
            yield line, loop_depth
            for callee in re.findall(r"[\w.-]+", " ".join(_CALLEES.findall(line))):
                yield from visit_computation(callee, loop_depth + (" while(" in line))

    (entry_name,) = (name for is_entry, name, _ in computations if is_entry)
    return visit_computation(entry_name, 0)


def find_copy_depths(hlo_text, min_size):
    """Return the loop depth of each int32 copy, select or transpose of `min_size` or more."""
    return [
        depth
        for line, depth in iterate_instructions(hlo_text)
        if (match := _COPY.search(line)) and prod(map(int, match[1].split(","))) >= min_size
    ]


def find_kernel_depths(hlo_text, kernel_name):
    """Return the loop depth of each call of a kernel whose name starts with `kernel_name`."""
    target = f'custom_call_target="{kernel_name}'
    return [depth for line, depth in iterate_instructions(hlo_text) if target in line]
