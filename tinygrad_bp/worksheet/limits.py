"""How large a sheet may be. Each limit lies well above any derivation written by hand."""

MAX_CHARACTERS = 500_000
MAX_LINES = 5_000
MAX_TOKENS = 60_000
MAX_NESTING = 40  # brackets, powers, signs and functions inside one another
MAX_EXPANDED_SIZE = 100_000  # operations, once the author's own functions are written out
MAX_ENTRIES = 1_000_000  # in one array
MAX_AXES = 8
MAX_WORK = 20_000_000  # entries computed for one point
MAX_WORK_IN_ALL = 1_000_000_000  # over all points
MAX_SEARCH_WORK = 30_000_000  # in the search for one mistake
MAX_DIAGNOSES = 100  # wrong claims of one sheet that get a search for their mistake
WORK_PER_OPERATION = 150  # what an operation costs beyond its entries
MAX_JACOBIAN_ROWS = 500  # each row costs one backward pass
MAX_DERIVATIVE_ORDER = 3
