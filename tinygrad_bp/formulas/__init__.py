"""A graph as text and LaTeX. The formulas come from running the ops' own rules on symbols."""

from tinygrad_bp.formulas.explanation import Explanation, explain
from tinygrad_bp.formulas.naming import name_nodes, sources
from tinygrad_bp.formulas.printing import as_text
from tinygrad_bp.formulas.sheet_notation import chain_rule
from tinygrad_bp.formulas.steps import Steps
