"""Pictures of gradient graphs. `drawing` leads through all of it.

What to show: `copying` turns the graph into `steps`, `calls` and `composites` close or open its
modules and functions, `boxes` merges steps, `folding` stacks what repeats, and `diagram` holds the
result with its `marks`. For the network view, `neurons` and `layers` find the network.

How it looks: `graph_view` and `network_view` write DOT, `layout` and `render` make a picture of
it, and `page` the interactive HTML.
"""

from tinygrad_bp.draw.drawing import Drawing, draw
