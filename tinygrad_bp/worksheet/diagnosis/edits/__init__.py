"""The edits that the search tries, by kind.

Each has a cost, and the cheapest edit that holds is the diagnosis. One plain slip, such as a sign
or a transpose, costs about 1; a less likely or less instructive one up to 2; and costs add up.
"""
