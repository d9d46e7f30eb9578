"""`python -m tinygrad_bp` is the `tinygrad-bp` command."""

import sys

from tinygrad_bp.cli import main

sys.exit(main())
