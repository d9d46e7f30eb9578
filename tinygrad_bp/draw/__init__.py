"""Pictures of gradient graphs.

What to show: steps, calls, boxes, folding, marks and diagram; layers for the network view.
How it looks: graph_view and network_view write DOT, render makes files of it, and page the HTML.
"""

from tinygrad_bp.draw.drawing import Drawing, draw
