"""Diagrams of graphs, as Mermaid text. Nothing here prints or uses the network.

sketch      a plan into boxes and arrows
flowchart   those into Mermaid's syntax
diagram     the public calls
"""

from .diagram import MermaidGenerator, to_mermaid

__all__ = ["MermaidGenerator", "to_mermaid"]
