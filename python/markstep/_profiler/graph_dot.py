"""A printed graph in Graphviz's language."""

import json
import re


def to_dot(graph: str, name: str) -> str:
    statements = []
    node_of: dict[str, int] = {}
    for node, line in enumerate(graph.splitlines()):
        statements.append(f"n{node} [label={json.dumps(line.strip(), ensure_ascii=False)}]")
        code = line.partition("  # ")[0]  # The remark after it holds the user's own text.
        for value in dict.fromkeys(re.findall(r"%\d+", code)):
            if node_of.setdefault(value, node) != node:  # A value's first mention defines it.
                statements.append(f"n{node_of[value]} -> n{node}")
    return f"digraph {name} {{\n" + "".join(f"  {line};\n" for line in statements) + "}\n"
