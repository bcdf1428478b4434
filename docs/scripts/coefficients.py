"""Print fastscale/_expr/coefficients.py.

Each polynomial interpolates its function at Chebyshev points in 60-digit arithmetic, which
comes within a small factor of the best polynomial of its degree.
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 60

HALF_LOG_2 = mp.log(2) / 2 * mp.mpf("1.001")
LARGEST_S = 3 - 2 * mp.sqrt(2)  # (m - 1) / (m + 1) at m = sqrt(2)


def exp_tail(r):
    return mp.hyp1f1(1, 3, r) / 2


def log_tail(z):
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def normal_quantile_ratio(v):
    y = mp.sqrt(-mp.expm1(4 - (v * 1.25 + 3.25) ** 2))
    return mp.sqrt(2) * mp.erfinv(y) / y


def normal_tail_ratio(v):
    a = 16 / (v + 3) - 4
    return mp.ncdf(-a) * mp.exp(a * a / 2)


POLYNOMIALS = [
    ("EXP_64", "(exp(r) - 1 - r) / r**2", exp_tail, (-HALF_LOG_2, HALF_LOG_2), 11, float),
    ("EXP_32", "The same, for float32", exp_tail, (-HALF_LOG_2, HALF_LOG_2), 5, np.float32),
    ("LOG_64", "(2 atanh(s) - 2 s) / s**3 in s**2", log_tail, (0, LARGEST_S**2), 7, float),
    ("LOG_32", "The same, for float32", log_tail, (0, LARGEST_S**2), 3, np.float32),
    (
        "NORMAL_QUANTILE",
        "ndtri(p) / (2 p - 1) in (sqrt(4 - log(4 p (1 - p))) - 3.25) / 1.25",
        normal_quantile_ratio,
        (-1, 0.87),
        32,
        float,
    ),
    (
        "NORMAL_TAIL",
        "ndtr(-a) exp(a**2 / 2) in 16 / (a + 4) - 3",
        normal_tail_ratio,
        (-1.3, 1),
        20,
        float,
    ),
]


def main():
    print('"""Polynomials, lowest power first. docs/scripts/coefficients.py prints this file."""')
    for name, meaning, function, interval, count, kind in POLYNOMIALS:
        fit, error = mp.chebyfit(function, interval, count, error=True)
        print(f"\n#: {meaning}. Worst error {float(error):.1e}.\n{name} = (")
        for coefficient in reversed(fit):
            print(f"    {float(kind(float(coefficient)))!r},")
        print(")")


if __name__ == "__main__":
    main()
