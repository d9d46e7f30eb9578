"""A new op: the solution E of Kepler's equation M = E − e sin E, which takes a loop to find.

Its rules come from differentiating the equation, so the loop is never differentiated.
"""

import sys

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Value, optim


def solve_kepler(mean_anomaly, eccentricity):
    angle = mean_anomaly
    for _ in range(20):  # Newton's method
        miss = angle - eccentricity * np.sin(angle) - mean_anomaly
        angle = angle - miss / (1 - eccentricity * np.cos(angle))
    return angle


def by_mean_anomaly(g, angle, mean_anomaly, eccentricity):
    return g / (1 - eccentricity * np.cos(angle))


def by_eccentricity(g, angle, mean_anomaly, eccentricity):
    return g * np.sin(angle) / (1 - eccentricity * np.cos(angle))


kepler = bp.primitive(solve_kepler, by_mean_anomaly, by_eccentricity)


def main(compiled=True):
    times = np.linspace(0.1, 6, 20)
    report = bp.gradcheck(kepler, times, 0.3)
    print(report)
    assert report.ok

    slipped = bp.gradcheck(bp.primitive(solve_kepler, by_mean_anomaly, by_mean_anomaly), times, 0.3)
    print(f"\nWith the first rule used twice:\n{slipped}")
    assert [claim.verdict for claim in slipped.claims] == ["holds", "wrong"]

    observed = solve_kepler(times, 0.6)
    eccentricity = Value(0.1)
    optimizer = optim.SGD([eccentricity], lr=0.5)

    def model(times):
        return kepler(times, eccentricity)

    bp.fit(model, bp.squared_error, times, observed, optimizer, epochs=100, compiled=compiled)
    print(f"\nThe eccentricity 0.6, recovered through the op: {eccentricity:.6f}")
    assert abs(eccentricity.data - 0.6) < 1e-6


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
