"""What went wrong in a claim, and the smallest edit that repairs it."""
